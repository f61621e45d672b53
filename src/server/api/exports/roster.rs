//! Who is who, and in which team when: what exports add to each row.

use std::ops::Range;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::server::org::memberships::{self, MembershipFilter};
use crate::server::org::{Caller, teams, users};
use crate::server::pricing::terms::days;
use crate::server::{App, Result};

/// Load it after the first row of usage has arrived, so that it knows everyone in that snapshot.
pub struct Roster {
    emails: HashMap<i32, String>,
    teams: HashMap<String, Vec<(Range<Timestamp>, String)>>,
    cost_centres: HashMap<String, String>,
}

impl Roster {
    /// It holds everyone, and only ever labels rows that were already narrowed to the caller.
    pub async fn load(app: &App, caller: &Caller) -> Result<Self> {
        let (operator, zone) = (Caller::operator(caller.organisation.clone()), caller.organisation.zone()?);
        let mut teams = HashMap::<_, Vec<_>>::default();
        for held in memberships::list(app, &operator, &MembershipFilter::default()).await? {
            teams.entry(held.user).or_default().push((days(held.since, held.until, &zone), held.team));
        }
        let emails = users::list(app, &operator).await?.into_iter().map(|user| (user.id, user.email));
        let cost_centres = teams::list(app, &operator).await?.into_iter();
        let cost_centres = cost_centres.filter_map(|team| Some((team.name, team.cost_centre?)));
        Ok(Self { emails: emails.collect(), teams, cost_centres: cost_centres.collect() })
    }

    pub fn email(&self, user_id: i32) -> Option<&str> {
        self.emails.get(&user_id).map(String::as_str)
    }

    pub fn team(&self, email: &str, at: Timestamp) -> Option<&str> {
        self.teams.get(email)?.iter().find(|(during, _)| during.contains(&at)).map(|(_, team)| team.as_str())
    }

    pub fn cost_centre(&self, team: Option<&str>) -> Option<&str> {
        self.cost_centres.get(team?).map(String::as_str)
    }
}
