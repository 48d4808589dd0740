package cli

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/cqct/cqct/internal/rsp"
	"github.com/cqct/cqct/internal/serve"
	"github.com/cqct/cqct/internal/show"
)

func serveCommand() *cobra.Command {
	var stdio, insecure, lines bool
	var listen, run string
	var pid int
	cmd := &cobra.Command{
		Use:   "serve (--stdio | --listen ADDR) [-p PID | --replay FILE | -- PROGRAM ARG...]",
		Short: "Serve this machine's processes to a remote debugger",
		Long: "serve speaks GDB's remote protocol, to cqct --remote or to gdb. With no target the client names one\n" +
			"(gdb needs \"target extended-remote\"). A client can run any code as you, so only your own connections\n" +
			"are taken: on a socket file, or on a loopback address. With --replay, gdb can also run backwards.",
		Example: "  cqct --remote '| ssh node cqct serve --stdio' -p 4242\n  cqct serve --listen :2345 -- ./queue 1000",

		DisableFlagsInUseLine: true,
	}
	cmd.Flags().BoolVar(&stdio, "stdio", false, "speak on standard input and output; a program's own output goes to standard error")
	cmd.Flags().StringVar(&listen, "listen", "", "listen at `ADDR`: a socket's path, or [host]:port")
	cmd.Flags().BoolVar(&insecure, "insecure", false, "listen on any address, and let anyone who connects run code as you")
	cmd.Flags().IntVarP(&pid, "pid", "p", 0, "attach to process `PID`")
	cmd.Flags().StringVar(&run, "replay", "", "replay the saved run in `FILE`, both ways; with -p, that process of it")
	cmd.Flags().BoolVar(&lines, "lines", false, "")
	cmd.Flag("lines").Hidden = true // it is for the ranks of a job
	cmd.RunE = func(cmd *cobra.Command, argv []string) (err error) {
		if stdio == (listen != "") || (pid != 0 || run != "") && len(argv) > 0 {
			return cmd.FlagErrorFunc()(cmd, errors.New("serve needs either --stdio or --listen ADDR, and at most one target"))
		}
		server, listener := new(serve.Server), new(serve.Listener)
		if stdio {
			server.Files[1] = os.Stderr
			server.Files[0], err = os.Open(os.DevNull)
		} else if listener, err = serve.Listen(listen, insecure); err == nil {
			defer func() { _ = listener.Close() }() // a signal may have closed it
		}
		if err != nil {
			return err
		}
		signals := catchEndings()
		go func() {
			<-signals
			if server.Quit(); !stdio {
				_ = listener.Close() // to end the wait for a client
			}
		}()
		defer func() { err = errors.Join(err, server.Close()) }()
		switch {
		case run != "":
			err = server.Replay(run, pid, warn)
		case pid != 0:
			err = server.Attach(pid)
		case len(argv) > 0:
			err = server.Launch(argv)
		}
		if err != nil {
			return err
		}
		if stdio {
			return server.Serve(newStdio(lines))
		}
		return serveClients(server, listener, pid != 0 || run != "" || len(argv) > 0)
	}
	return cmd
}

func warn(text string) { fmt.Fprintln(os.Stderr, "cqct: warning:", show.Safe(text)) }

func serveClients(server *serve.Server, listener *serve.Listener, once bool) error {
	listener.Warn = warn
	fmt.Fprintln(os.Stderr, "listening on", listener.Addr())
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		if err := server.Serve(conn); once {
			return err
		} else if err != nil {
			listener.Warn(err.Error())
		}
	}
}

// standardStreams is standard input and output as one stream, whose reads end when it is closed.
type standardStreams struct {
	*io.PipeReader
	io.Writer
}

func newStdio(lines bool) standardStreams {
	from, to := io.Reader(os.Stdin), io.Writer(os.Stdout)
	if lines {
		both := rsp.NewLines(from, to)
		from, to = both, both
	}
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, from)
		w.CloseWithError(err)
	}()
	return standardStreams{r, to}
}

func (standardStreams) SetDeadline(time.Time) error { return nil }
