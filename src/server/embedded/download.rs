//! Fetches a pinned Postgres where none is installed: conda-forge's build with the libraries it
//! links, which together need nothing of the system but glibc.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use memchr::memmem;
use nix::unistd::geteuid;
use sha2::{Digest, Sha256};
use url::Url;

use super::binaries::Binaries;
use crate::outbound;

pub const MAJOR_VERSION: u32 = 18;

/// As `sha256sum` prints them, by their paths in the channel.
const PACKAGES: &str = include_str!("packages.sha256");
const MIRROR_VARIABLE: &str = "TOLLBOOK_POSTGRES_MIRROR";
const DEFAULT_MIRROR: &str = "https://conda.anaconda.org/conda-forge";
const LARGEST_PACKAGE: u64 = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(600);

/// The build kept under `parent`, downloaded first if it is not there yet.
pub fn binaries(parent: &Path) -> Result<Binaries> {
    ensure!(
        cfg!(all(target_os = "linux", target_arch = "x86_64"))
            && Path::new("/lib64/ld-linux-x86-64.so.2").exists(),
        "a build is pinned only for x86-64 Linux with glibc"
    );
    let is_anothers = parent.metadata().is_ok_and(|folder| folder.uid() != 0);
    ensure!(
        !(geteuid().is_root() && is_anothers),
        "root runs no programs from another user's folder; run this as the owner of {}",
        parent.display()
    );
    // Named after the pins, so a release with new ones fetches its own.
    let pins = hex::encode(&Sha256::digest(PACKAGES)[..4]);
    let prefix = std::path::absolute(parent)?.join(format!("postgres-{MAJOR_VERSION}-{pins}"));
    if !prefix.exists() {
        let mirror = std::env::var(MIRROR_VARIABLE).unwrap_or_else(|_| DEFAULT_MIRROR.into());
        tracing::info!("downloading Postgres {MAJOR_VERSION} (40 MB) into {}", prefix.display());
        install(&mirror, PACKAGES, &prefix).map_err(|cause| {
            anyhow!("{cause:#}; {MIRROR_VARIABLE} can name another mirror of conda-forge")
        })?;
    }
    point_at_time_zones(&prefix)?;
    Binaries::at(&prefix.join("bin"), "postgres")
}

/// Unpacks beside `prefix` and renames, so that it exists whole or not at all.
fn install(mirror: &str, packages: &str, prefix: &Path) -> Result<()> {
    let parent = prefix.with_file_name("");
    fs::create_dir_all(&parent)?;
    let unfinished = tempfile::Builder::new().prefix(".download-").tempdir_in(parent)?;
    let mirror =
        Url::parse(&format!("{}/", mirror.trim_end_matches('/'))).context("the mirror is not a URL")?;
    let client = outbound::client(&mirror, TIMEOUT);
    for (checksum, path) in packages.lines().filter_map(|line| line.split_once("  ")) {
        let fetch = || {
            let mut answer = client.get(mirror.join(path)?.as_str()).call()?;
            ensure!(answer.status().is_success(), "it answered {}", answer.status());
            let package = answer.body_mut().with_config().limit(LARGEST_PACKAGE).read_to_vec()?;
            ensure!(hex::encode(Sha256::digest(&package)) == checksum, "its checksum is not the pinned one");
            unpack(&package, unfinished.path())
        };
        fetch().with_context(|| format!("{path} from {}", mirror.host_str().unwrap_or_default()))?;
    }
    // Whatever the umask, the account that root lends to Postgres must be able to run it.
    for entry in walkdir::WalkDir::new(unfinished.path()) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            fs::set_permissions(entry.path(), Permissions::from_mode(0o755))?;
        }
    }
    match fs::rename(unfinished.path(), prefix) {
        // Another process finished first.
        Err(_) if prefix.exists() => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// A `.conda` file is an uncompressed zip whose member `pkg-*.tar.zst` holds the files.
fn unpack(package: &[u8], folder: &Path) -> Result<()> {
    let contents = memmem::find_iter(package, b"PK\x03\x04").find_map(|start| {
        let (header, rest) = package[start..].split_first_chunk::<30>()?;
        let length = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        rest.get(length(26) + length(28)..).filter(|_| rest.starts_with(b"pkg-"))
    });
    let tar = zstd::Decoder::with_buffer(contents.context("it is not a conda package")?)?.single_frame();
    Ok(tar::Archive::new(tar).unpack(folder)?)
}

/// Postgres finds its other files relative to itself, but its time zones by a path compiled in.
/// conda-forge pads that path so that an installer can overwrite it. Checked on every start, since
/// the data folder may have moved.
fn point_at_time_zones(prefix: &Path) -> Result<()> {
    const ROOM: usize = 255;
    const ENDING: &[u8] = b"/share/zoneinfo\0";

    let program = prefix.join("bin/postgres");
    let mut image = fs::read(&program).with_context(|| format!("cannot read {}", program.display()))?;
    let prefix_bytes = prefix.as_os_str().as_bytes();
    ensure!(prefix_bytes.len() <= ROOM, "the path {} is over {ROOM} bytes long", prefix.display());
    let mut wanted = [prefix_bytes, ENDING].concat();
    wanted.resize(ROOM + ENDING.len(), 0);

    let end = memmem::find(&image, ENDING).context("the build names no time zone folder")?;
    let start = memchr::memrchr(0, &image[..end]).map_or(0, |previous| previous + 1);
    let slot = image.get_mut(start..start + wanted.len()).context("the build is cut short")?;
    if *slot != *wanted {
        slot.copy_from_slice(&wanted);
        let patched = tempfile::NamedTempFile::new_in(prefix)?.into_temp_path();
        fs::write(&patched, image)?;
        fs::set_permissions(&patched, Permissions::from_mode(0o755))?;
        patched.persist(program)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// A package holding one file, behind a member that is not the wanted one.
    fn package(path: &str, contents: &[u8]) -> Vec<u8> {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o755);
        let mut tar = tar::Builder::new(Vec::new());
        tar.append_data(&mut header, path, contents).unwrap();
        let files = zstd::encode_all(&tar.into_inner().unwrap()[..], 1).unwrap();
        let member = |name: &str, data: &[u8]| {
            [b"PK\x03\x04", &[0; 22][..], &[name.len() as u8, 0, 2, 0], name.as_bytes(), b"xx", data].concat()
        };
        [member("metadata.json", b"{}"), member("pkg-a-1.tar.zst", &files), member("info", b"")].concat()
    }

    /// Serves `package` as `linux-64/a.conda`, and nothing else.
    fn mirror(package: Vec<u8>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/channel", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let status = if head[0].contains(" /channel/linux-64/a.conda ") { 200 } else { 404 };
                write!(stream, "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", package.len()).unwrap();
                let _ = stream.write_all(&package);
            }
        });
        url
    }

    fn pin(package: &[u8], name: &str) -> String {
        format!("{}  linux-64/{name}.conda\n", hex::encode(Sha256::digest(package)))
    }

    #[test]
    fn a_pinned_build_is_unpacked_and_follows_its_folder() {
        let image = |prefix: &[u8]| {
            let padding = vec![0; 255 - prefix.len()];
            [b"before\0", prefix, b"/share/zoneinfo\0", &padding, b"after"].concat()
        };
        let package = package("bin/postgres", &image(&[b'x'; 255]));
        let parent = tempfile::tempdir().unwrap();
        let mut prefix = parent.path().join("first");
        install(&mirror(package.clone()), &pin(&package, "a"), &prefix).unwrap();
        for name in ["a much longer name", "b"] {
            fs::rename(&prefix, parent.path().join(name)).unwrap();
            prefix = parent.path().join(name);
            point_at_time_zones(&prefix).unwrap();
            assert_eq!(fs::read(prefix.join("bin/postgres")).unwrap(), image(prefix.as_os_str().as_bytes()));
        }
    }

    #[test]
    fn an_altered_or_missing_package_installs_nothing() {
        let package = package("bin/postgres", b"real");
        let mirror = mirror(package.clone());
        let parent = tempfile::tempdir().unwrap();
        let cases = [(pin(b"other", "a"), "checksum"), (pin(&package, "a") + &pin(&package, "b"), "404")];
        for (pins, cause) in cases {
            let error = install(&mirror, &pins, &parent.path().join("build")).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
            assert_eq!(parent.path().read_dir().unwrap().count(), 0);
        }
    }
}
