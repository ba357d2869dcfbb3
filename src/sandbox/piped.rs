//! Runs a command of ours in a box, which is started if need be.

use std::io::{self, Read, Write};

use super::Sandbox;
use crate::error::{Context, Error, Result};
use crate::host::daemon;
use crate::progress::Progress;
use crate::protocol::Run;
use crate::session::piped::{self, Limits};

const MAX_STARTS: usize = 3;

impl Sandbox {
    pub(super) fn run_piped<R: Read + Send + 'static>(
        &self,
        run: &Run,
        input: impl Fn() -> io::Result<R>,
        output: &mut impl Write,
        limits: Limits,
        progress: &dyn Progress,
    ) -> Result<()> {
        let Self { paths, name } = self;
        for _ in 0..=MAX_STARTS {
            if piped::run(paths, name, run, input().context("cannot read the command's input")?, output, limits)? {
                return Ok(());
            }
            self.wait_while_stopping();
            let definition = self.definition()?;
            daemon::block_on(self.start(&definition, &self.plan(&definition)?, progress))?;
        }
        Err(Error::new(format!("{name} keeps stopping")).hint(format!("see `litterbox log {name}`")))
    }
}
