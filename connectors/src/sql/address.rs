//! Where a database is, and the way in.

use std::fmt;
use std::path::{Path, PathBuf};

use flow::plan::Fault;

use super::database::{Connection, Outcome};
use super::{mysql, postgres, sqlite};

#[derive(Clone)]
pub enum Address {
    Postgres(Box<postgres::Server>),
    Mysql(mysql::Server),
    Sqlite(PathBuf),
}

impl Address {
    /// Files are looked for from `folder` on. No fault repeats the text, which may hold a password.
    pub fn read(url: &str, folder: &Path) -> Result<Self, Fault> {
        let address = match url.trim().split_once(':') {
            Some(("postgres" | "postgresql", _)) => {
                postgres::Server::read(url.trim(), folder).map(|server| Self::Postgres(server.into()))
            }
            Some(("mysql" | "mariadb", rest)) => mysql::Server::read(&format!("mysql:{rest}"), folder).map(Self::Mysql),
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
    fn an_address_never_shows_its_password() {
        let read =
            |url| Address::read(url, Path::new("here")).map_or_else(|fault| fault.message, |own| own.to_string());
        for (url, shown) in [
            ("postgresql://me:hunter2@db/iot?sslmode=verify-full&application_name=x", "PostgreSQL at db:5432"),
            ("postgres:///iot?host=/run/postgresql&password=hunter2", "PostgreSQL at /run/postgresql:5432"),
            ("mariadb://me:hunter2@db:3307/iot?ssl-mode=REQUIRED", "MySQL at db:3307"),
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
