//! The usage of many budgets' subjects, in a query for each kind of subject rather than for each budget.

use std::collections::HashMap;

use jiff::{Timestamp, Zoned};
use serde::Serialize;
use utoipa::ToSchema;

use super::forecast::{Series, first_day};
use crate::protocol::usage::{BucketWidth, Dimension};
use crate::server::ledger::query::{self, Filter, Grouping};
use crate::server::org::Caller;
use crate::server::{App, Result};

/// Whose spend a budget limits: the organisation's, if all three are null.
#[derive(Clone, Debug, Serialize, sqlx::FromRow, ToSchema)]
#[schema(as = BudgetSubject)]
pub struct Subject {
    pub team: Option<String>,
    pub user: Option<String>,
    pub project: Option<String>,
}

impl Subject {
    fn key(&self) -> (Option<Dimension>, &str) {
        [(Dimension::Team, &self.team), (Dimension::User, &self.user), (Dimension::Project, &self.project)]
            .into_iter()
            .find_map(|(dimension, name)| Some((Some(dimension), name.as_deref()?)))
            .unwrap_or_default()
    }

    /// For people: "team web", "the organisation".
    pub fn name(&self) -> String {
        match self.key() {
            (None, _) => "the organisation".into(),
            (Some(Dimension::User), email) => email.into(),
            (Some(dimension), name) => format!("{dimension} {name}"),
        }
    }
}

pub(super) struct Spending(HashMap<(Option<Dimension>, String), Series>);

impl Spending {
    pub async fn load(
        app: &App,
        caller: &Caller,
        subjects: Vec<&Subject>,
        (start, end): (Timestamp, Timestamp),
        width: BucketWidth,
        now: &Zoned,
    ) -> Result<Self> {
        let mut names: HashMap<_, Vec<String>> = HashMap::new();
        for (dimension, name) in subjects.into_iter().map(Subject::key) {
            names.entry(dimension).or_default().push(name.into());
        }
        let mut all: HashMap<_, Series> = HashMap::new();
        for (dimension, names) in names {
            let mut filter = Filter::default().between(start, end);
            match dimension {
                Some(Dimension::Team) => filter.team = names,
                Some(Dimension::User) => filter.user = names,
                Some(_) => filter.project = names,
                None => {}
            }
            for row in
                query::all_usage(app, caller, &filter, &Grouping::by(dimension).every(width)).await?.data
            {
                let name = dimension.and_then(|dimension| row.get(dimension)).unwrap_or_default();
                let bucket = first_day(&row, now).map(|day| (day, row.measures));
                all.entry((dimension, name.to_owned())).or_default().extend(bucket);
            }
        }
        Ok(Self(all))
    }

    pub fn of(&self, subject: &Subject) -> &Series {
        static NOTHING: Series = Series::new();
        let (dimension, name) = subject.key();
        self.0.get(&(dimension, name.to_owned())).unwrap_or(&NOTHING)
    }
}
