package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/admin"
)

const standardOutput = "-"

func captureCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capture [flags] FILE",
		Short: "Write the daemon's packets to a pcapng file",
		Long: `Write the packets of every device as pcapng, until interrupted or until the daemon stops.
The FILE "-" is standard output.`,
		Example: `  rxed capture all.pcapng
  rxed capture - | wireshark -k -i -`,
		DisableFlagsInUseLine: true,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New(`name one file to write, or "-" for standard output`)
			}
			return nil
		},
	}
	daemon := targetFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error { return captureAll(daemon, args[0]) }
	return cmd
}

func captureAll(daemon *target, path string) error {
	if _, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS); err == nil && path == standardOutput {
		return errors.New(`pcapng is binary; name a file, or pipe it to "wireshark -k -i -" or "tshark -r -"`)
	}
	conn, err := daemon.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := beginCapture(daemon.socket, "", path)
	if err != nil {
		return err
	}
	interrupted, restoreSignals := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer restoreSignals()
	say("capturing; Ctrl-C stops")
	select {
	case err := <-c.copied:
		if err == nil {
			say("the daemon has stopped")
		}
		return err
	case <-interrupted.Done():
	}
	restoreSignals() // a second signal ends the wait for a stuck reader
	totals, err := c.end(conn)
	if err == nil {
		say("%s", describeCapture(totals))
	}
	return err
}

func pcapFeature(cmd *cobra.Command) startFeature {
	path := cmd.Flags().String("pcap", "", "write the run's packets to `FILE` as pcapng")
	return func(s *session) (func() error, error) {
		switch *path {
		case "":
			return nil, nil
		case standardOutput:
			return nil, errors.New(`--pcap: standard output is the command's; name a file, or use "rxed capture -"`)
		}
		c, err := beginCapture(s.socket, s.token, *path)
		if err != nil {
			return nil, fmt.Errorf("--pcap: %w", err)
		}
		return func() error {
			totals, err := c.end(s.conn)
			if err != nil {
				return fmt.Errorf("--pcap: %w", err)
			}
			if totals.Dropped > 0 {
				s.note("--pcap: %s", describeCapture(totals))
			}
			return nil
		}, nil
	}
}

// capture is a stream of packets on its way from the daemon to a file.
type capture struct {
	number int
	copied chan error
}

// beginCapture captures the run with this token, or everything.
func beginCapture(socket, token, path string) (*capture, error) {
	stream, err := dial(socket)
	if err != nil {
		return nil, err
	}
	c, file := &capture{copied: make(chan error, 1)}, os.Stdout
	c.number, err = admin.Capture.Call(stream, token)
	if err == nil && path != standardOutput {
		// The packets hold programs' data.
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	}
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	go func() {
		defer stream.Close()
		_, err := io.Copy(file, stream)
		c.copied <- errors.Join(err, file.Close())
	}()
	return c, nil
}

// end stops the capture and waits until all of it is written.
func (c *capture) end(conn *admin.Conn) (report.CaptureTotals, error) {
	// If the daemon has gone, so has the stream, and the file holds what came before.
	totals, _ := admin.EndCapture.Call(conn, c.number)
	return totals, <-c.copied
}

func describeCapture(totals report.CaptureTotals) string {
	text := "captured " + counted(int(totals.Captured), "packet")
	if totals.Dropped > 0 {
		text += fmt.Sprintf("; %d more were left out, because they came faster than they could be written",
			totals.Dropped)
	}
	return text
}
