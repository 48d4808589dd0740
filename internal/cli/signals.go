package cli

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// endings returns the signals that ask us to end, less those that we were started ignoring, as by nohup.
func endings() []os.Signal {
	return slices.DeleteFunc([]os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}, signal.Ignored)
}

// catchEndings has them sent on a channel, so that we can tidy up first. A closed pipe then only makes a write fail.
func catchEndings() <-chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, endings()...)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}
