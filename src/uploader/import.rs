//! Usage from a file that the person names, such as an export.

use anyhow::Context;
use url::Url;

use super::push::{Contact, Plan, store_trouble};
use super::sources::Reading;
use super::store::{Intake, Store};
use super::summary::counted;
use super::workspaces::Rules;
use super::{PushOptions, Summary, Uploader};
use crate::protocol::Harness;

impl Uploader {
    /// Stores `reading` for one server, and pushes to it.
    pub(super) fn import(
        &self,
        server: Option<&Url>,
        harness: Harness,
        mut reading: Reading,
    ) -> anyhow::Result<Summary> {
        let _lock = self.folders.lock()?;
        let (login, (workspaces, _)) = (self.login_for(server)?, self.settings()?);
        let options = PushOptions { full: false, show_progress: true };
        let plan = Plan { options, harnesses: &[], contact: Contact::Always, retries: true };
        // Nothing reads the file again, so nothing could withdraw these from the store.
        let skips = std::mem::take(&mut reading.skips);

        // This leaves a sound store, which a rebuild after the import would not.
        let before = self.push_to(&login, &workspaces, Plan { contact: Contact::Never, ..plan })?.summary;
        let rules = Rules { workspaces: &workspaces, server: Some(&login.server), remotes: &[] };
        let mut intake = Intake::new(self.environment.home(), &rules);
        intake.importing = true;
        let path = self.store_path(&login);
        let stored =
            Store::open(&path).and_then(|store| intake.store(&store, vec![(harness.into(), reading)]));
        stored.with_context(|| store_trouble(&path))?;

        let mut summary = self.push_to(&login, &workspaces, plan)?.summary;
        summary.absorb(before);
        summary.found_nothing = false;
        if intake.too_old > 0 {
            let rows = counted(intake.too_old, "row");
            summary.warnings.push(format!(
                "left out {rows} older than `since` in workspaces.toml: move it back and import again to send them"
            ));
        }
        let skipped =
            skips.into_iter().filter_map(|(what, reason)| Some(format!("skipped {what}: {}", reason?)));
        summary.warnings.extend(skipped);
        Ok(summary)
    }
}
