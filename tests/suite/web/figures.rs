use super::*;

#[test]
fn an_empty_install_says_how_to_connect_a_laptop() {
    let server = Server::start();
    assert!(html(server.get("/")).contains(&format!("tollbook login {}", server.url)));
    for path in READING_PAGES.iter().chain(ADMIN_PAGES) {
        assert!(!html(server.get(path)).contains("NaN"), "{path}");
    }
}

#[test]
fn the_cost_follows_the_filters_and_says_what_it_leaves_out() {
    let Office { server, .. } = Office::open();
    for (query, cost, unpriced) in [
        ("", "23", true),
        ("team=Shop&user=&project=", "18", false),
        ("without=team", "5", true),
        ("model=claude-haiku-4-5&model=claude-sonnet-4-5&period=90d", "26", false),
        ("user=nobody%40example.com", "0", false),
    ] {
        let page = html(server.get(&format!("/?{query}")));
        assert_eq!(
            (figure_after(&page, "<dt>Cost"), page.contains("1 unpriced request")),
            (cost, unpriced),
            "{query}"
        );
    }
    let page = html(server.get("/?team=Shop"));
    let cost = between(&page, "<dt>Cost", "</div>");
    assert!(cost.contains("↑ 500.0%") && cost.contains("from $3.00"), "{cost}");
}

#[test]
fn every_csv_link_and_curl_line_is_a_call_that_the_api_answers() {
    let Office { server, .. } = Office::open();
    let mut checked = 0;
    for path in READING_PAGES.iter().chain(ADMIN_PAGES).chain(&["/sessions/ses_shop", "/people?without=team"])
    {
        let page = html(server.get(path)).replace("&#38;", "&").replace("&amp;", "&");
        let links = page.split("href=\"/v1/").skip(1).map(|rest| (between(rest, "", "\""), "text/csv"));
        let start = format!("'{}/v1/", server.url);
        let lines = page.split(&start).skip(1).map(|rest| (between(rest, "", "'"), "application/json"));
        for (call, kind) in links.chain(lines) {
            let answer = server.get(&format!("/v1/{call}"));
            assert!(
                answer.headers["content-type"].to_str().unwrap().starts_with(kind),
                "{call}: {}",
                answer.text
            );
            checked += 1;
        }
    }
    assert!(checked > 50, "only {checked} calls");
}

#[test]
fn a_model_keeps_its_colour_whatever_is_shown_beside_it() {
    let Office { server, .. } = Office::open();
    let colour = |path: &str, model: &str| {
        let page = html(server.get(path));
        let before = page
            .split(&format!(">{model}<"))
            .find(|part| part.rsplit("<td").next().unwrap().contains("dot "));
        before.unwrap().rsplit("class=\"dot ").next().unwrap().split('"').next().unwrap().to_owned()
    };
    let haiku = colour("/models", "claude-haiku-4-5");
    assert_ne!(haiku, colour("/models?team=Shop", "claude-sonnet-4-5"));
    for path in ["/?without=team", "/?period=12mo&measure=tokens", "/sessions"] {
        assert_eq!(colour(path, "claude-haiku-4-5"), haiku, "{path}");
    }
}

#[test]
fn a_mistyped_address_is_an_error_page_and_never_an_unfiltered_total() {
    let server = Server::start();
    for (path, status, cause) in [
        ("/?modle=x", 400, "modle"),
        ("/?harness=emacs", 400, "emacs"),
        ("/?from=2026-02-30", 400, "rom"),
        ("/?starting_at=2026-01-01", 400, "from"),
        ("/people?sort=height", 400, "height"),
        ("/components?model=x", 400, "model"),
        ("/savings/what-if?on_model=unheard-of", 400, "unheard-of"),
        ("/statement?month=soon", 400, "soon"),
        ("/sessions/absent", 404, "absent"),
    ] {
        let answer = server.get(path);
        assert_eq!(answer.status, status, "{path}");
        assert!(between(&answer.text, "role=\"alert\"", "</div>").contains(cause), "{path}: {}", answer.text);
    }
    assert!(open(&server, "", "/absent").text.contains("<h1>Not found"));
    server.get("/v1/absent").problem(404);
}

#[test]
fn the_overview_stays_small_and_long_lists_are_paged() {
    let server = Server::start();
    for project in 0..60 {
        let request = |day| {
            with(
                request(&format!("{project}-{day}"), &days_ago(day), 1000),
                json!({ "model": format!("model-{}", project % 20) }),
            )
        };
        server.push_batch(
            &server.admin,
            &batch(
                &format!("ses_{project}"),
                &format!("{SHOP}-{project}"),
                &Vec::from_iter((0..30).map(request)),
            ),
        );
    }
    let page = html(server.get("/?measure=tokens"));
    let assets = ["css", "js"].map(|kind| html(server.get(&format!("/assets/dashboard.{kind}"))).len());
    assert!(page.len() + assets.iter().sum::<usize>() < 150_000, "{} and {assets:?} bytes", page.len());
    assert!(page.contains("12 others"));

    let first = html(server.get("/projects"));
    let rest = html(server.get(&format!("/projects?page={}", between(&first, "/projects?page=", "\""))));
    assert!(first.contains("50 of 60") && rest.contains("10 of 60"));
}
