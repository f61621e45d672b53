//! The chargeback: metered spend plus seat fees, per team and month.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use foldhash::HashMap;
use jiff::civil::Date;
use jiff_sqlx::ToSqlx;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use utoipa::{IntoParams, ToSchema};

use super::month::MonthRange;
use super::{Month, Months, seats};
use crate::protocol::usage::{Arrival, BucketWidth, Dimension};
use crate::protocol::{Money, Page};
use crate::server::ledger::query::{self, Grouping};
use crate::server::org::{Caller, Scope};
use crate::server::paging::Paging;
use crate::server::{App, Result};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CostGrouping {
    /// Default: `team`.
    #[param(inline)]
    pub group_by: CostGroup,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CostGroup {
    #[default]
    Team,
    CostCentre,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct CostRow {
    pub month: Month,
    pub closed: bool,
    /// Null for people in no team, and when grouped by cost centre.
    pub team: Option<String>,
    pub cost_centre: Option<String>,
    #[serde(flatten)]
    pub costs: Costs,
}

/// `metered_usd`, `late_usd` and `adjustments_usd` add up to the ledger's `cost_usd`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Costs {
    /// Paid by the token. In a closed month, as it stood at the close.
    pub metered_usd: Money,
    /// In a closed month, as it stood at the close.
    pub seat_fees_usd: Money,
    /// `metered_usd` plus `seat_fees_usd`.
    pub total_usd: Money,
    /// Metered spend that arrived after the close.
    pub late_usd: Money,
    /// What corrections, repairs and changes of membership have moved since the close.
    pub adjustments_usd: Money,
    /// What changes of seats or of their holders' teams have moved since the close.
    pub seat_adjustments_usd: Money,
    /// Metered or not, they add nothing to these amounts.
    pub unpriced_requests: i64,
}

impl AddAssign for Costs {
    fn add_assign(&mut self, other: Self) {
        self.metered_usd += other.metered_usd;
        self.seat_fees_usd += other.seat_fees_usd;
        self.total_usd += other.total_usd;
        self.late_usd += other.late_usd;
        self.adjustments_usd += other.adjustments_usd;
        self.seat_adjustments_usd += other.seat_adjustments_usd;
        self.unpriced_requests += other.unpriced_requests;
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, sqlx::FromRow)]
struct Team {
    id: i32,
    name: String,
    cost_centre: Option<String>,
}

/// One team's month. A closed month keeps these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Figures {
    team: Option<Team>,
    costs: Costs,
}

/// By month and team id.
type Sheet = BTreeMap<(Month, Option<i32>), Figures>;

pub async fn report(
    app: &App,
    caller: &Caller,
    months: Months,
    group: CostGroup,
    paging: &Paging,
) -> Result<Page<CostRow, Costs>> {
    caller.require(Scope::ReadAll)?;
    let (window, range) = (paging.window()?, months.range(&caller.organisation.zone()?)?);
    let teams = teams(app).await?;
    let mut sheet = current_sheet(app, caller, range, &teams).await?;
    let closed = closed_months(app, range).await?;
    for (month, figures) in &closed {
        if let Some(figures) = figures {
            freeze(&mut sheet, *month, figures, &teams);
        }
    }

    let (mut groups, mut totals) = (BTreeMap::<_, Costs>::new(), Costs::default());
    for ((month, _), Figures { team, costs }) in sheet {
        let (name, cost_centre) = team.map(|team| (team.name, team.cost_centre)).unzip();
        let name = name.filter(|_| group == CostGroup::Team);
        *groups.entry((month, name, cost_centre.flatten())).or_default() += costs;
        totals += costs;
    }
    let rows = groups.into_iter().map(|((month, team, cost_centre), costs)| CostRow {
        month,
        closed: closed.contains_key(&month),
        team,
        cost_centre,
        costs,
    });
    Ok(window.cut(rows.collect(), totals))
}

/// What a month's close keeps.
pub(super) async fn closing_figures(app: &App, caller: &Caller, month: Month) -> Result<Vec<Figures>> {
    Ok(current_sheet(app, caller, month.into(), &teams(app).await?).await?.into_values().collect())
}

/// Puts a month's closing figures in place of today's, and shows the difference as adjustments.
fn freeze(sheet: &mut Sheet, month: Month, closing: &[Figures], teams: &[Team]) {
    for (_, Figures { costs, .. }) in sheet.range_mut((month, None)..(month.next(), None)) {
        (costs.adjustments_usd, costs.seat_adjustments_usd) = (costs.metered_usd, costs.seat_fees_usd);
        (costs.metered_usd, costs.seat_fees_usd, costs.total_usd) = Default::default();
    }
    for closed in closing {
        let id = closed.team.as_ref().map(|team| team.id);
        let figures = sheet.entry((month, id)).or_default();
        let Costs { metered_usd, seat_fees_usd, total_usd, .. } = closed.costs;
        figures.costs += Costs {
            metered_usd,
            seat_fees_usd,
            total_usd,
            adjustments_usd: -metered_usd,
            seat_adjustments_usd: -seat_fees_usd,
            ..Costs::default()
        };
        // A team goes by today's name and cost centre, as it does in the ledger and the exports.
        figures.team = teams.iter().find(|team| Some(team.id) == id).or(closed.team.as_ref()).cloned();
    }
}

async fn current_sheet(app: &App, caller: &Caller, range: MonthRange, teams: &[Team]) -> Result<Sheet> {
    let zone = caller.organisation.zone()?;
    let mut sheet = Sheet::new();
    let mut add = |month, team: Option<&Team>, costs: Costs| {
        let figures = sheet.entry((month, team.map(|team| team.id)));
        let figures = figures.or_insert_with(|| Figures { team: team.cloned(), costs: Costs::default() });
        figures.costs += Costs { total_usd: costs.metered_usd + costs.seat_fees_usd, ..costs };
    };

    let grouping = Grouping::by([Dimension::Team, Dimension::Arrival]).every(BucketWidth::Month);
    for row in query::all_usage(app, caller, &range.filter(), &grouping).await?.data {
        let (cost, unpriced_requests) = (row.measures.cost_usd, row.measures.unpriced_requests);
        let costs = match row.get(Dimension::Arrival) == Some(Arrival::Late.into()) {
            true => Costs { late_usd: cost, unpriced_requests, ..Costs::default() },
            false => Costs { metered_usd: cost, unpriced_requests, ..Costs::default() },
        };
        let team = teams.iter().find(|team| Some(team.name.as_str()) == row.get(Dimension::Team));
        add(Month::at(row.starting_at.unwrap_or_default(), &zone), team, costs);
    }

    let memberships = memberships(app).await?;
    for seat in seats::list(app, caller).await? {
        let held = memberships.get(&seat.user).map_or(&[][..], Vec::as_slice);
        for (day, seat_fees_usd) in range.months().flat_map(|month| seat.daily_fees(month)) {
            let team_id = held.iter().find(|(days, _)| days.contains(&day)).map(|(_, team_id)| *team_id);
            let team = teams.iter().find(|team| Some(team.id) == team_id);
            add(Month::of(day), team, Costs { seat_fees_usd, ..Costs::default() });
        }
    }
    Ok(sheet)
}

async fn teams(app: &App) -> Result<Vec<Team>> {
    Ok(sqlx::query_as("select id, name, cost_centre from teams").fetch_all(&app.database.main).await?)
}

/// The days and team ids of each seat holder's memberships, by email.
async fn memberships(app: &App) -> Result<HashMap<String, Vec<(std::ops::Range<Date>, i32)>>> {
    let rows = sqlx::query_as::<_, (String, jiff_sqlx::Date, Option<jiff_sqlx::Date>, i32)>(
        "select email, since, until, team_id from memberships join users on users.id = user_id
         where user_id in (select user_id from seats)",
    );
    let mut memberships = HashMap::<_, Vec<_>>::default();
    for (email, since, until, team_id) in rows.fetch_all(&app.database.main).await? {
        memberships
            .entry(email)
            .or_default()
            .push((since.into()..until.map_or(Date::MAX, Into::into), team_id));
    }
    Ok(memberships)
}

async fn closed_months(app: &App, range: MonthRange) -> Result<BTreeMap<Month, Option<Vec<Figures>>>> {
    let rows = sqlx::query_as::<_, (jiff_sqlx::Date, Option<Json<Vec<Figures>>>)>(
        "select month, figures from closed_months where month >= $1 and month < $2",
    );
    let rows = rows
        .bind(range.since().to_sqlx())
        .bind(range.until().to_sqlx())
        .fetch_all(&app.database.main)
        .await?;
    Ok(rows.into_iter().map(|(day, figures)| (Month::of(day.into()), figures.map(|json| json.0))).collect())
}
