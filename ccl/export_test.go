package ccl

import "time"

// WarningAfter returns the options with another wait than a minute before the warning.
func (o Options) WarningAfter(wait time.Duration) Options {
	o.warnAfter = wait
	return o
}

// Watchdog returns the limit that the options and the variable have given.
func (c *Comm) Watchdog() time.Duration { return c.options.Watchdog }
