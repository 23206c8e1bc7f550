//! Writes records as tables.

mod columns;
mod file_sink;
mod lines;
mod parquet;
mod stdout;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use flow::{Column, Error, Record, Schema};
use tempfile::NamedTempFile;

pub use self::columns::Columns;
use self::columns::inert;
pub use self::file_sink::FileSink;
use self::lines::{Lines, Style};
pub use self::parquet::Parquet;
pub use self::stdout::Stdout;
use crate::failure;

enum Format {
    Csv(Box<csv::Writer<Box<dyn Write>>>),
    Parquet(Box<Parquet<BufWriter<File>>>),
}

/// A whole CSV or Parquet table, with `house` and `time` before the records' own columns.
pub struct TableWriter {
    path: PathBuf,
    /// Takes the table's name once it is whole. Standard output needs none.
    draft: Option<NamedTempFile>,
    columns: Columns,
    format: Format,
}

/// Rows of text and numbers as CSV.
pub fn csv_of(rows: impl IntoIterator<Item = Vec<String>>) -> Result<Vec<u8>, Error> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let cell = |text: String| if text.parse::<f64>().is_ok() { text } else { inert(&text).into_owned() };
    rows.into_iter().try_for_each(|row| writer.write_record(row.into_iter().map(cell))).map_err(Error::failed)?;
    writer.into_inner().map_err(Error::failed)
}

fn ending(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn of_houses(columns: &[Column]) -> Columns {
    Columns::of(Schema { columns: columns.into(), ..Schema::default() }.keyed("house"))
}

fn csv_to(to: Box<dyn Write>, columns: &Columns) -> csv::Result<Format> {
    let mut writer = csv::Writer::from_writer(to);
    columns.write_header(&mut writer).map(|()| Format::Csv(writer.into()))
}

impl TableWriter {
    /// A table in the format that the file's name ends in. A Parquet file also stores the data's `credits`.
    pub fn create(path: &Path, columns: &[Column], credits: &[String]) -> Result<Self, Error> {
        let (columns, mut builder) = (of_houses(columns), tempfile::Builder::new());
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let draft = builder.tempfile_in(path.parent().unwrap_or(path)).map_err(|cause| failure(path, cause.kind()))?;
        let file = draft.as_file().try_clone().map_err(|cause| failure(path, cause))?;
        let format = match ending(path).as_str() {
            "csv" => csv_to(Box::new(file), &columns).map_err(|cause| failure(path, cause))?,
            "parquet" => {
                let writer = Parquet::new(BufWriter::new(file), &columns, credits);
                Format::Parquet(writer.map_err(|cause| failure(path, cause))?.into())
            }
            _ => return Err(failure(path, "its name must end in .csv or .parquet")),
        };
        Ok(Self { path: path.into(), draft: Some(draft), columns, format })
    }

    /// CSV on standard output.
    pub fn print(columns: &[Column]) -> Result<Self, Error> {
        let columns = of_houses(columns);
        let format = csv_to(Box::new(io::stdout()), &columns).map_err(Error::failed)?;
        Ok(Self { path: "standard output".into(), draft: None, columns, format })
    }

    pub fn write(&mut self, record: Record) -> Result<(), Error> {
        match &mut self.format {
            Format::Csv(to) => {
                self.columns.write_row(&record, ["0", "1"], to).map_err(|cause| failure(&self.path, cause))
            }
            Format::Parquet(to) => to.write(record).map_err(|cause| failure(&self.path, cause)),
        }
    }

    /// Until this succeeds, an earlier file of the same name stays as it was.
    pub fn finish(self) -> Result<(), Error> {
        let written = match self.format {
            Format::Csv(mut writer) => writer.flush(),
            Format::Parquet(writer) => writer.finish().map_err(io::Error::other).and_then(|mut file| file.flush()),
        };
        let keep =
            |draft: NamedTempFile| draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&self.path).map(drop)?));
        written.and_then(|()| self.draft.map_or(Ok(()), keep)).map_err(|cause| failure(&self.path, cause))
    }
}

#[cfg(test)]
mod tests {
    use flow::{Time, Type, Value};

    use super::*;

    #[test]
    fn a_name_that_looks_like_a_formula_stays_text_and_a_negative_number_stays_a_number() {
        let folder = tempfile::tempdir().unwrap();
        let (path, schema) = (folder.path().join("rows.csv"), Schema::new([("t", Type::Number), ("door", Type::Flag)]));
        let mut writer = TableWriter::create(&path, &schema.columns, &[]).unwrap();
        writer.write(Record::new("=1+1".into(), Time(0), vec![Value::Number(-1.5), Value::Null])).unwrap();
        assert!(!path.exists(), "half a table never has the table's name");
        writer.finish().unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), "house,time,t,door\n'=1+1,1970-01-01T00:00:00Z,-1.5,\n");
    }
}
