use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use sqlx::Connection;
use tollbook::server::embedded::Cluster;

use super::{open_folder, query};
use crate::support::{isolated, wait_for};

const HOLD_VARIABLE: &str = "TOLLBOOK_TEST_HOLD";

/// Runs the calling test again in a process of its own, where [`hold_if_asked`] takes over.
fn holder_command(what: &Path) -> Command {
    let mut command = isolated(env::current_exe().unwrap(), "/".as_ref());
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]).env(HOLD_VARIABLE, what);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    command
}

/// Another process that holds the cluster in `what`, or a throwaway one, and that cluster's folder.
fn holder(what: &Path) -> (Child, PathBuf) {
    let mut child = holder_command(what).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let data_dir = lines.find_map(|line| Some(line.ok()?.split_once("holding ")?.1.into())).unwrap();
    (child, data_dir)
}

fn hold_if_asked() {
    let Ok(what) = env::var(HOLD_VARIABLE) else { return };
    let cluster = if what == "throwaway" { Cluster::throwaway() } else { Cluster::open(what.as_ref()) };
    let cluster = cluster.unwrap_or_else(|error| panic!("{error:#}"));
    println!("holding {}", cluster.data_dir().display());
    std::io::stdin().lines().next();
    drop(cluster);
    std::process::exit(0);
}

fn signal_group(mut child: Child, signal: Signal) {
    let _open_until_it_has_died = child.stdin.take();
    killpg(Pid::from_raw(child.id() as i32), signal).unwrap();
    assert!(!child.wait().unwrap().success());
}

fn status_file(data_dir: &Path) -> PathBuf {
    data_dir.join("postgres/data/postmaster.pid")
}

#[tokio::test]
async fn a_cluster_in_an_awkward_folder_is_durable_private_and_keeps_its_data() {
    let parent = open_folder();
    let data_dir = parent.path().join(format!("it's a, \"long\" ?path& é{}", "x".repeat(120)));
    let cluster = Cluster::open(&data_dir).unwrap();
    let mut connection = sqlx::PgConnection::connect(&cluster.url()).await.unwrap();
    sqlx::query("CREATE TABLE kept AS SELECT 'é' AS value").execute(&mut connection).await.unwrap();
    let settings = "SELECT string_agg(current_setting(name), ',') FROM unnest(ARRAY[
        'fsync', 'synchronous_commit', 'data_checksums', 'jit', 'listen_addresses']) AS name";
    assert_eq!(query(&cluster, settings), "on,on,on,off,");
    let sockets = PathBuf::from(query(&cluster, "SHOW unix_socket_directories"));
    assert_eq!(sockets.metadata().unwrap().mode() & 0o777, 0o700);

    drop(cluster);
    assert!(!status_file(&data_dir).exists() && !sockets.exists());
    assert_eq!(query(&Cluster::open(&data_dir).unwrap(), "SELECT value FROM kept"), "é");
}

#[cfg(target_os = "linux")]
#[test]
fn a_cluster_runs_below_a_folder_that_stays_closed_to_other_users() {
    let parent = open_folder();
    fs::set_permissions(&parent, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    let data_dir = parent.path().join("data");
    let (first, second) = (Cluster::open(&data_dir).unwrap(), Cluster::open(&data_dir).unwrap());
    drop(first);
    query(&second, "ALTER SYSTEM SET work_mem = '7MB'");
    drop(second);
    assert!(!status_file(&data_dir).exists());
    assert_eq!(query(&Cluster::open(&data_dir).unwrap(), "SHOW work_mem"), "7MB");
    assert_eq!(parent.path().metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
fn holders_that_start_at_once_share_one_postgres_and_the_last_stops_it() {
    let data_dir = open_folder();
    let mut clusters: Vec<_> = thread::scope(|scope| {
        let starts = [(); 3].map(|()| scope.spawn(|| Cluster::open(data_dir.path()).unwrap()));
        starts.into_iter().map(|start| start.join().unwrap()).collect()
    });
    let started_at = query(&clusters[0], "SELECT pg_postmaster_start_time()");
    while let Some(cluster) = clusters.pop() {
        assert_eq!(query(&cluster, "SELECT pg_postmaster_start_time()"), started_at);
    }
    assert!(!status_file(data_dir.path()).exists());
}

#[test]
fn postgres_outlives_the_process_that_started_it_however_that_ends() {
    hold_if_asked();
    let data_dir = open_folder();
    for ending in [None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)] {
        let (mut starter, _) = holder(data_dir.path());
        let status = fs::read_to_string(status_file(data_dir.path())).unwrap();
        let joined = match ending {
            None => {
                let joined = Cluster::open(data_dir.path()).unwrap();
                assert!(starter.wait().unwrap().success());
                joined
            }
            Some(signal) => {
                signal_group(starter, signal);
                Cluster::open(data_dir.path()).unwrap()
            }
        };
        assert_eq!(query(&joined, "SELECT 1"), "1");
        assert_eq!(joined.process_id(), status.lines().next().unwrap().parse().ok(), "{ending:?}");
        drop(joined);
        assert!(!status_file(data_dir.path()).exists(), "{ending:?}");
    }
}

#[test]
fn a_killed_postgres_comes_back_with_its_commits_even_if_its_id_was_reused() {
    let cluster = Cluster::throwaway().unwrap();
    query(&cluster, "CREATE TABLE kept AS SELECT generate_series(1, 100)");
    let killed = Pid::from_raw(cluster.process_id().unwrap() as i32);
    kill(killed, Signal::SIGKILL).unwrap();
    wait_for("Postgres is gone", || kill(killed, None).is_err());

    let path = status_file(cluster.data_dir());
    let owner = path.metadata().unwrap().uid();
    let mut bystander = Command::new("cat").uid(owner).stdin(Stdio::piped()).spawn().unwrap();
    let status = fs::read_to_string(&path).unwrap();
    fs::write(&path, status.replacen(&killed.to_string(), &bystander.id().to_string(), 1)).unwrap();

    cluster.ensure_running().unwrap();
    assert_eq!(query(&cluster, "SELECT count(*) FROM kept"), "100");
    assert!(bystander.wait().unwrap().success());
}

#[test]
fn a_throwaway_cluster_goes_when_its_owner_is_killed() {
    hold_if_asked();
    let (owner, data_dir) = holder("throwaway".as_ref());
    let life = fs::File::open(data_dir.join("postgres/running.lock")).unwrap();
    assert!(life.try_lock().is_err());
    signal_group(owner, Signal::SIGKILL);
    wait_for("its folder and processes are gone", || !data_dir.exists() && life.try_lock().is_ok());
}

#[test]
fn with_no_postgres_and_no_mirror_the_error_says_what_to_do() {
    hold_if_asked();
    let data_dir = open_folder();
    let mirror = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = holder_command(data_dir.path());
    command.env("TOLLBOOK_POSTGRES_BIN", data_dir.path()).stderr(Stdio::piped());
    command.env("TOLLBOOK_POSTGRES_MIRROR", format!("http://{}", mirror.local_addr().unwrap()));
    thread::spawn(move || mirror.incoming().for_each(drop));
    let message = String::from_utf8(command.output().unwrap().stderr).unwrap();
    for advice in ["Postgres 15 or later is not installed and cannot be downloaded", "Run `", "DATABASE_URL"]
    {
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn data_of_a_version_that_is_not_installed_is_left_alone() {
    let data_dir = open_folder();
    let version = data_dir.path().join("postgres/data/PG_VERSION");
    fs::create_dir_all(version.parent().unwrap()).unwrap();
    fs::write(&version, "99\n").unwrap();
    let error = Cluster::open(data_dir.path()).err().unwrap();
    assert!(
        format!("{error:#}").contains("Postgres 99, which wrote this data, is not installed"),
        "{error:#}"
    );
    assert_eq!(fs::read_to_string(version).unwrap(), "99\n");
}
