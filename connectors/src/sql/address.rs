//! Where a database is, and the way in.

use std::fmt;
use std::path::{Path, PathBuf};

use flow::plan::Fault;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::database::{Connection, Outcome};
use super::{mysql, postgres, sqlite};

#[derive(Clone)]
pub enum Address {
    Postgres(Box<postgres::Server>),
    Mysql(mysql::Server),
    Sqlite(PathBuf),
}

/// The login ends at the last `@`. A library would take a sign in a password for its end, and the rest for the host.
fn with_login_encoded(scheme: &str, rest: &str) -> Result<String, String> {
    const SIGNS: &AsciiSet = &CONTROLS.add(b'@').add(b'/').add(b'?').add(b'#');
    match rest.strip_prefix("//").and_then(|rest| rest.rsplit_once('@')) {
        None => Ok(format!("{scheme}:{rest}")),
        Some((login, _)) if login.split_once('?').is_some_and(|(_, query)| query.contains('=')) => {
            Err("its login has no clear end; write a `?` in a password as %3F, and an `@` after the host as %40".into())
        }
        Some((login, place)) => Ok(format!("{scheme}://{}@{place}", utf8_percent_encode(login, SIGNS))),
    }
}

/// Which database an address means, without its login and options.
pub fn place_of(url: &str) -> &str {
    url.rsplit('@').next().and_then(|place| place.split('?').next()).unwrap_or_default()
}

impl Address {
    /// Files are looked for from `folder` on. No fault repeats the text, which may hold a password.
    pub fn read(url: &str, folder: &Path) -> Result<Self, Fault> {
        let address = match url.trim().split_once(':') {
            Some(("postgres" | "postgresql", rest)) => with_login_encoded("postgres", rest)
                .and_then(|url| postgres::Server::read(&url, folder))
                .map(|server| Self::Postgres(server.into())),
            Some(("mysql" | "mariadb", rest)) => {
                with_login_encoded("mysql", rest).and_then(|url| mysql::Server::read(&url, folder)).map(Self::Mysql)
            }
            Some(("sqlite", path)) => match path.strip_prefix("//").unwrap_or(path) {
                "" | ":memory:" => Err("it needs a file, as in sqlite:readings.db".into()),
                path => Ok(Self::Sqlite(folder.join(path))),
            },
            _ => Err("it must start with postgres://, mysql:// or sqlite:".into()),
        };
        address.map_err(|reason| Fault::at(&["url"], format!("`url` is no address of a database: {reason}")))
    }

    /// Only a writer makes a missing file.
    pub fn connect(&self, is_writer: bool) -> Outcome<Box<dyn Connection>> {
        Ok(match self {
            Self::Postgres(server) => Box::new(server.connect()?),
            Self::Mysql(server) => Box::new(server.connect()?),
            Self::Sqlite(path) => Box::new(sqlite::Sqlite::open(path, is_writer)?),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(server) => server.fmt(f),
            Self::Mysql(server) => server.fmt(f),
            Self::Sqlite(path) => write!(f, "SQLite file {}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_has_nothing_of_the_login_or_the_options() {
        assert_eq!(place_of("postgres://me:a?b@c@db/iot?sslmode=require"), "db/iot");
    }

    #[test]
    fn an_address_never_shows_its_password() {
        let read =
            |url| Address::read(url, Path::new("here")).map_or_else(|fault| fault.message, |own| own.to_string());
        for (url, shown) in [
            ("postgresql://me:hunter2@db/iot?sslmode=verify-full&application_name=x", "PostgreSQL at db:5432"),
            ("postgres:///iot?host=/run/postgresql&password=hunter2", "PostgreSQL at /run/postgresql:5432"),
            ("mariadb://me:hunter2@db:3307/iot?ssl-mode=REQUIRED", "MySQL at db:3307"),
            ("mysql://me:p@hunter2/w#d?@db/iot", "MySQL at db:3306"),
            ("postgres://me:p@hunter2/w#d?@db/iot", "PostgreSQL at db:5432"),
            ("postgres://db/iot?password=p@hunter2", "%40"),
            ("sqlite:a.db", "file here/a.db"),
            ("sqlite:///var/a.db", "file /var/a.db"),
            ("postgres://me:hunter2@db/iot?sslmode=always", "`always`"),
            ("mysql://me:hunter2@db", "name of a database"),
            ("oracle://me:hunter2@db", "must start with"),
        ] {
            assert!(read(url).contains(shown) && !read(url).contains("hunter2"), "{}", read(url));
        }
    }
}
