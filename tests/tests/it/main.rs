//! The tests that go through SQL, in one binary because linking is slow.

mod dialect;
mod loads;
mod pretrained;
mod scripts;
mod sessions;
mod storage;
mod writes;
