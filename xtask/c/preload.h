/* What the preloaded library offers to the programs that run on it. */
#pragma once

/* On a paused fabric, runs the software NIC on this thread until it has nothing left to do. */
void verbs_preload_run_until_idle(void) __attribute__((weak));
