//! Shows what would be sent, without a server and without changing anything.

use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Mutex;

use anyhow::Context;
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
        // A pager may take its time over the output, and no push must wait for that.
        let mut batches = tempfile::tempfile().context("cannot make a temporary file: check TMPDIR")?;
        let lock = self.folders.state.exists().then(|| self.folders.lock()).transpose()?;
        let rehearse = |login| {
            let path = self.store_path(login);
            match self.rehearse(&workspaces, Some(login), Some(&path), *options, &mut batches) {
                // A push would start a new store too.
                Err(error) if Store::is_damage(&error) => {
                    self.rehearse(&workspaces, Some(login), None, *options, &mut batches)
                }
                rehearsed => rehearsed,
            }
        };
        let summaries = logins.iter().map(rehearse).collect::<anyhow::Result<Vec<_>>>()?;
        drop(lock);
        batches.rewind()?;
        std::io::copy(&mut batches, output)?;
        Ok(self.summarise(summaries))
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

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io;

    use serde_json::json;

    use super::*;
    use crate::uploader::environment::Environment;
    use crate::uploader::sources::lines::testing::Home;

    fn reply_in(home: &Home, file: &str, agent: Option<&str>, folder: &str) {
        let line = json!({"type": "assistant", "sessionId": "one", "agentId": agent, "cwd": home.path(folder),
            "timestamp": "2026-03-09T12:00:00Z", "message": {"id": file, "usage": {"output_tokens": 1}}});
        home.log(&format!(".claude/projects/shop/{file}"), &[line]);
    }

    fn dry_run(home: &Home, output: &mut dyn Write) -> Summary {
        let server = "https://tollbook.example.com".parse().unwrap();
        let uploader =
            Uploader::local(Environment::at(home.path("")), server, "token".into(), home.path("state"));
        uploader.dry_run(&PushOptions::default(), output).unwrap()
    }

    #[test]
    fn no_push_waits_for_whatever_reads_a_dry_run() {
        struct Pager(File, usize);

        impl Write for Pager {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.try_lock().expect("the lock is free");
                self.1 += bytes.len();
                self.0.unlock().map(|()| bytes.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        let home = Home::new(Harness::Claude);
        reply_in(&home, "one.jsonl", None, "shop");
        home.append("state/lock", "");
        let mut pager = Pager(File::open(home.path("state/lock")).unwrap(), 0);
        assert_eq!(dry_run(&home, &mut pager).previewed, Some(1));
        assert!(pager.1 > 0);
    }

    #[cfg(unix)]
    #[test]
    fn a_sub_agent_goes_where_its_session_goes_wherever_it_runs() {
        for (session, agent, sent) in [("personal", "scratch", 0), ("shop", "scratch", 3)] {
            let home = Home::new(Harness::Claude);
            let rules = "[[workspace]]\ndirectories = ['~/personal']\nexclude = true";
            home.append(".config/tollbook/workspaces.toml", rules);
            reply_in(&home, "one.jsonl", None, session);
            reply_in(&home, "one/subagents/agent-a.jsonl", Some("a"), agent);
            reply_in(&home, "one/subagents/workflows/run/agent-b.jsonl", Some("b"), agent);
            assert_eq!(dry_run(&home, &mut io::sink()).previewed, Some(sent));
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_folder_that_cannot_be_listed_fails_the_push_and_costs_no_other() {
        for folder in
            [".config/claude/projects", ".codex/sessions", ".copilot/session-state", ".cursor/projects"]
        {
            let home = Home::new(Harness::Claude);
            reply_in(&home, "one.jsonl", None, "shop");
            let path = home.path(folder);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            // A loop, since permissions do not stop root.
            std::os::unix::fs::symlink(&path, &path).unwrap();
            let summary = dry_run(&home, &mut io::sink());
            assert_eq!(summary.previewed, Some(1));
            assert!(summary.check().unwrap_err().to_string().contains(folder));
        }
    }
}
