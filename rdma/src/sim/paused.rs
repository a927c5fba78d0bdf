//! Running a fabric and a runtime on one simulated clock.
//!
//! Posting is a write to memory, so nothing announces it. The fabric therefore runs whenever the
//! runtime has no task left, which is just before a paused clock would move on.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use super::Fabric;
use crate::types::util::lock;

struct Driver {
    clock: rdma_sim::Clock,
    /// The runtime's time when the fabric last ran.
    last_run: Option<Instant>,
    /// Stops the runtime's clock at the fabric's next timer.
    alarm: Option<Pin<Box<Sleep>>>,
    /// A descriptor may have become readable since the runtime last looked.
    may_have_woken: bool,
}

impl Driver {
    fn catch_up(&mut self) {
        let now = Instant::now();
        let elapsed = self.last_run.replace(now).map(|last| now - last);
        self.may_have_woken |= self.clock.run_for(elapsed.unwrap_or_default());
    }

    fn before_sleep(&mut self) {
        self.catch_up();
        if std::mem::take(&mut self.may_have_woken) {
            // A task keeps the runtime awake, and after each it looks at its descriptors.
            tokio::spawn(async {});
            return;
        }
        let left = self.clock.until_next_timer();
        let due =
            left.and_then(|left| Instant::now().checked_add(left.max(Duration::from_nanos(1))));
        if due != self.alarm.as_ref().map(|alarm| alarm.deadline()) {
            self.alarm = due.map(|due| Box::pin(tokio::time::sleep_until(due)));
        }
        if let Some(alarm) = &mut self.alarm {
            // Polling sets the timer. Whatever wakes the runtime, it catches up.
            let _ = alarm.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        }
    }
}

impl Fabric {
    /// Runs an async test, with this fabric and a tokio runtime on one thread and one simulated
    /// clock. This needs the feature `test-util`.
    ///
    /// Time passes only when every task waits and the fabric has nothing to do, and then jumps to
    /// the next timer of either. So a timeout of a minute takes no minute, and never fires while a
    /// packet could still come. The same seed gives the same run, including the set-up over TCP or
    /// rdma_cm, if the test uses no other thread and every `select!` in it is `biased`.
    ///
    /// The fabric is [paused](Self::pause), and stays so afterwards. A task that never waits, such
    /// as a loop round `yield_now`, stops it. Tasks that the test has spawned end with it.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use rdma::sim::{Fabric, Faults};
    /// use rdma::tokio::cm;
    ///
    /// let fabric = Fabric::new(7);
    /// fabric.set_faults(Faults::builder().loss(0.05).build())?;
    /// fabric.block_on(async {
    ///     let (client, server) = (fabric.add("sim:mlx5")?, fabric.add("sim:hns")?);
    ///     fabric.cut(&client, &server);
    ///
    ///     let start = tokio::time::Instant::now();
    ///     let options = cm::Options::builder().device(&client.open()?).build();
    ///     let error = cm::connect_with((server.address(), 7471), &options).await.unwrap_err();
    ///     assert!(matches!(error, rdma::Error::TimedOut { .. }));
    ///     assert_eq!(start.elapsed(), Duration::from_secs(10));
    ///     rdma::Result::<()>::Ok(())
    /// })?;
    /// # Ok::<(), rdma::Error>(())
    /// ```
    ///
    /// # Panics
    /// Within another runtime, or if the system refuses this one its descriptors.
    pub fn block_on<F: Future>(&self, test: F) -> F::Output {
        self.pause();
        let driver = Arc::new(Mutex::new(Driver {
            clock: self.0.clock(),
            last_run: None,
            alarm: None,
            may_have_woken: false,
        }));
        let hook = |act: fn(&mut Driver)| {
            let driver = Arc::downgrade(&driver);
            move || {
                if let Some(driver) = driver.upgrade() {
                    act(&mut lock(&driver));
                }
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .event_interval(1)
            .on_thread_park(hook(Driver::before_sleep))
            .on_thread_unpark(hook(Driver::catch_up))
            .build()
            .expect("cannot start a runtime");
        let mut test = pin!(test);
        let output = runtime.block_on(poll_fn(|context| {
            let mut driver = lock(&driver);
            driver.may_have_woken = true;
            driver.last_run.get_or_insert_with(Instant::now);
            drop(driver);
            test.as_mut().poll(context)
        }));
        // Reactors close their connections as the runtime ends, and wait for the peers' devices.
        drop(driver);
        self.resume();
        drop(runtime);
        self.pause();
        output
    }
}
