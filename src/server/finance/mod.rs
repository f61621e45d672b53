use super::{App, Result};

/// One turn of background work. Only one server takes it at a time.
pub async fn run_pending(_: &App) -> Result<()> {
    Ok(())
}
