//! Shows what would be sent, without a server and without changing anything.

use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

use strum::IntoEnumIterator;

use super::logins::Login;
use super::project::Place;
use super::push::{describe, locked, progress_bar};
use super::read::Reader;
use super::send::Sender;
use super::store::Store;
use super::workspaces::{Rules, Workspaces};
use super::{PushOptions, Summary, Uploader};
use crate::protocol::Harness;

impl Uploader {
    /// Writes the batches that a push would send, as JSON Lines.
    pub fn dry_run(&self, options: &PushOptions, output: &mut dyn Write) -> anyhow::Result<Summary> {
        let (workspaces, logins) = self.settings()?;
        if logins.is_empty() {
            return Ok(self.summarise([self.rehearse(&workspaces, None, None, *options, output)?]));
        }
        let _lock = self.folders.state.exists().then(|| self.folders.lock()).transpose()?;
        let rehearse = |login| {
            let path = self.store_path(login);
            match self.rehearse(&workspaces, Some(login), Some(&path), *options, output) {
                // A push would start a new store too.
                Err(error) if Store::is_damage(&error) => {
                    self.rehearse(&workspaces, Some(login), None, *options, output)
                }
                rehearsed => rehearsed,
            }
        };
        Ok(self.summarise(logins.iter().map(rehearse).collect::<anyhow::Result<Vec<_>>>()?))
    }

    /// Every place with usage that `rules` let through, and its number of requests.
    pub(super) fn survey(&self, rules: &Rules<'_>) -> anyhow::Result<(Vec<(Place, u64)>, Summary)> {
        let store = Mutex::new(Store::rehearsal(None)?);
        let summary =
            self.read_everything(&store, rules, PushOptions { full: false, show_progress: true })?;
        Ok((locked(&store).activity()?, summary))
    }

    fn rehearse(
        &self,
        workspaces: &Workspaces,
        login: Option<&Login>,
        path: Option<&Path>,
        options: PushOptions,
        output: &mut dyn Write,
    ) -> anyhow::Result<Summary> {
        let store = Store::rehearsal(path)?;
        let known = store.acquaintance()?;
        let remotes = known.as_ref().map_or(&[][..], |known| &known.identity.remotes);
        let rules = Rules { workspaces, server: login.map(|login| &login.server), remotes };
        store.adopt(&rules)?;
        store.retry_rejected()?;
        // Only the server knows whose a new token is, so show the most that could be sent with it.
        let same_token =
            known.as_ref().filter(|known| login.is_some_and(|login| known.is_about(&login.token)));
        let mut sending = store.sending_as(same_token.map_or("", |known| &known.identity.user))?;
        if options.full {
            store.forget_cursors()?;
            sending.through = 0;
        }
        let store = Mutex::new(store);
        let mut summary = self.read_everything(&store, &rules, options)?;
        summary.previewed = Some(Sender::new(&store, &rules, sending).print(output)?);
        Ok(summary)
    }

    fn read_everything(
        &self,
        store: &Mutex<Store>,
        rules: &Rules<'_>,
        options: PushOptions,
    ) -> anyhow::Result<Summary> {
        let progress = progress_bar(options);
        let reader = Reader { environment: &self.environment, store, rules, progress: &progress };
        let read = reader.read(&Vec::from_iter(Harness::iter()), || ());
        progress.finish_and_clear();
        let mut summary = Summary::default();
        describe(&locked(store), &read?, &mut summary)?;
        Ok(summary)
    }
}
