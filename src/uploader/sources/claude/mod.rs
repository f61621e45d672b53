use std::path::Path;

use super::{Memory, Root, Sink, Source};
use crate::uploader::environment::Environment;

pub struct Claude;

impl Source for Claude {
    fn roots(&self, _: &Environment) -> Vec<Root> {
        Vec::new()
    }

    fn reads(&self, _: &Path) -> bool {
        false
    }

    fn read(&self, _: &Environment, _: &dyn Memory, _: &mut dyn Sink) -> anyhow::Result<()> {
        Ok(())
    }
}
