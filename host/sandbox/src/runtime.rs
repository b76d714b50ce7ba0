//! Wasmtime's settings, the one linker, and the clock that interrupts guests.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Config, Engine};

use crate::bindings::All;
use crate::call::Call;
use crate::failure::Breach;
use crate::function_cache::FunctionCache;

const TICK: Duration = Duration::from_millis(10);

pub(crate) struct Runtime {
    pub engine: Engine,
    pub linker: Linker<Call>,
    /// The guests that are on a CPU now. The ticker sleeps while there are none.
    executing: Arc<AtomicUsize>,
    ticker: Thread,
}

impl Runtime {
    pub fn new(functions: Option<Arc<FunctionCache>>) -> wasmtime::Result<Self> {
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_backtrace_max_frames(None);
        // The default reserves 4 GiB of addresses for each instance, which fails under `ulimit -v`.
        config.memory_reservation(16 << 20).memory_reservation_for_growth(64 << 20).memory_guard_size(64 << 10);
        if let Some(functions) = functions {
            config.enable_incremental_compilation(functions)?;
        }
        let engine = Engine::new(&config)?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        All::add_to_linker::<_, HasSelf<_>>(&mut linker, |call| call)?;
        let executing = Arc::new(AtomicUsize::new(0));
        let watched = executing.clone();
        let weak = engine.weak();
        let ticker = thread::Builder::new().name("plugin-clock".into()).spawn(move || {
            while weak.upgrade().inspect(Engine::increment_epoch).is_some() && Arc::strong_count(&watched) > 1 {
                if watched.load(Ordering::SeqCst) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
            }
        })?;
        Ok(Self { engine, linker, executing, ticker: ticker.thread().clone() })
    }

    /// Counts only the time that `call` spends on a CPU. A guest yields at every tick, so it is checked that often.
    pub async fn limit_cpu<T>(
        &self,
        limit: impl Fn() -> Duration,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let thread_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let mut call = pin!(call);
        let mut used = Duration::ZERO;
        std::future::poll_fn(|context| {
            if self.executing.fetch_add(1, Ordering::SeqCst) == 0 {
                self.ticker.unpark();
            }
            let before = thread_time();
            let progress = call.as_mut().poll(context);
            used += thread_time().saturating_sub(before);
            self.executing.fetch_sub(1, Ordering::SeqCst);
            if progress.is_pending() && used > limit() { Poll::Ready(Err(Breach::Cpu.into())) } else { progress }
        })
        .await
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.ticker.unpark();
    }
}
