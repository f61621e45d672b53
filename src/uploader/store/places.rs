//! The `places` table. Many sessions share each, so one is parsed or written only once.

use foldhash::HashMap;

use super::{Damaged, Store, body};
use crate::uploader::project::Place;

#[derive(Default)]
pub(super) struct Places {
    by_id: HashMap<i64, Place>,
    ids: HashMap<Place, i64>,
}

impl Store {
    pub fn places(&self) -> anyhow::Result<Vec<Place>> {
        self.all("SELECT body FROM places ORDER BY id", [], |row| body(row, 0))
    }

    /// Each place with its number of requests.
    pub fn activity(&self) -> anyhow::Result<Vec<(Place, u64)>> {
        self.all(
            "SELECT place, coalesce(sum(highest - lowest + 1), 0)
             FROM sessions LEFT JOIN runs ON runs.session = sessions.id GROUP BY place",
            [],
            |row| Ok((self.place(row.get(0)?)?, row.get::<_, i64>(1)?.unsigned_abs())),
        )
    }

    pub(super) fn place(&self, id: i64) -> anyhow::Result<Place> {
        let known = &mut self.places.borrow_mut().by_id;
        if let Some(place) = known.get(&id) {
            return Ok(place.clone());
        }
        let place = self.first("SELECT body FROM places WHERE id = ?", [id], |row| body(row, 0))?;
        Ok(known.entry(id).or_insert(place.ok_or(Damaged)?).clone())
    }

    pub(super) fn place_id(&self, place: Place) -> anyhow::Result<i64> {
        let known = &mut self.places.borrow_mut().ids;
        if let Some(id) = known.get(&place) {
            return Ok(*id);
        }
        let json = serde_json::to_string(&place)?;
        self.run("INSERT OR IGNORE INTO places (body) VALUES (?)", [&json])?;
        let id = self.first("SELECT id FROM places WHERE body = ?", [json], |row| Ok(row.get(0)?))?;
        Ok(*known.entry(place).or_insert(id.ok_or(Damaged)?))
    }
}
