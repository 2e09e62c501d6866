//! The tests that go through SQL, in one binary because linking is slow.

mod calibration;
mod corrections;
mod coverage;
mod dialect;
mod entities;
mod enumeration;
mod examples;
mod isolation;
mod loads;
mod look_alikes;
mod lookups;
mod maintenance;
mod models;
mod overtaking;
mod pretrained;
mod relations;
mod resolution;
mod scale;
mod scripts;
mod sessions;
mod storage;
mod training;
mod trust;
mod workers;
mod writes;
