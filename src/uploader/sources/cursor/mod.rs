mod export;

use std::path::Path;

use super::{Memory, Root, Sink, Source};
use crate::uploader::environment::Environment;

pub use export::{ExportOptions, read_export};

const PROVIDER: &str = "cursor";

pub struct Cursor;

impl Source for Cursor {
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
