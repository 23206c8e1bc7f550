//! A stage that takes each record by itself.

use flow::{Error, Operator, Output, Record, Schema, Stage};

struct Each<F>(Schema, F);

/// A stage with no state. `work` changes a record and gives the port to send it on, or none to drop it. On an error
/// the record, which must then be as it came, is rejected.
pub fn each(input: Schema, work: impl Fn(&mut Record) -> Result<Option<usize>, String> + Send + 'static) -> Operator {
    Operator::stage(Each(input, work))
}

impl<F: Fn(&mut Record) -> Result<Option<usize>, String> + Send + 'static> Stage for Each<F> {
    type State = ();

    fn record(&self, (): &mut (), _: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        match self.1(&mut record) {
            Ok(Some(port)) => out.send(port, record),
            Ok(None) => {}
            Err(reason) => out.reject(self.0.reject(&record, reason)),
        }
        Ok(())
    }
}
