use tempfile::TempDir;

use super::*;
use crate::support::{node_script, succeed};

fn run_in_chromium(script: &str, server: &Server, arguments: &[&str]) {
    let home = TempDir::new().unwrap();
    let mut command = node_script(&format!("browser/{script}.ts"), home.path());
    command.envs(std::env::var_os("CHROMIUM").map(|path| ("CHROMIUM", path)));
    succeed(command.env("TOLLBOOK_URL", &server.url).env("TOLLBOOK_TOKEN", &server.admin).args(arguments));
}

#[test]
fn a_browser_signs_in_filters_drills_down_downloads_and_changes_a_price() {
    run_in_chromium("journey", &Office::open().server, &[]);
}

#[test]
fn every_page_is_accessible_and_fits_in_light_and_dark_wide_and_narrow() {
    let Office { server, .. } = Office::open();
    server.post("/v1/budgets", json!({ "name": "Everyone", "period": "1mo", "limit_usd": "10" }));
    let others = ["/sessions/ses_shop", "/sign-in?problem=expired"];
    run_in_chromium("every-page", &server, &[READING_PAGES, ADMIN_PAGES, &others].concat());
}
