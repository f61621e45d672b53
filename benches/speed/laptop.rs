pub fn opencode(_seed: u64) {}

pub fn logs(_seed: u64) {}
