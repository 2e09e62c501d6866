//! Pretrained token classifiers.
