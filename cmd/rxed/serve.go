package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/internal/config"
	"github.com/rxed-project/rxed/internal/control/proto"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
	"github.com/rxed-project/rxed/internal/observe/logqueue"
)

// automaticLinger is how long an automatic daemon outlasts its last run and client.
const automaticLinger = 3 * time.Second

type serveOptions struct {
	emulator          daemon.Config
	configFile        string
	logLevel          slog.Level
	detach, automatic bool
	faults            faultOptions
	startFeatures     startFeature
}

func serveCommand() *cobra.Command {
	o := &serveOptions{}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run a daemon until it is stopped",
		Long: `Run a daemon until SIGTERM, SIGINT or "rxed stop". "rxed run" then uses it.

The configuration file is TOML, with these flags' names as keys. A flag replaces
the file's value.`,
		Example: `  rxed serve --detach
  rxed serve --device rxe,addr=192.168.1.10,link=udp`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			starter := attach.FindStarter()
			err := o.serve(cmd, starter)
			if err != nil {
				starter.Failed(err)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.configFile, "config", "",
		"read settings from `FILE` (default ~/.config/rxed/rxed.toml, if it exists)")
	flags.StringVar(&o.emulator.Socket, "socket", "",
		"listen on `PATH` (default $RXED_SOCKET, or serve.sock in the runtime folder)")
	flags.Var((*logLevel)(&o.logLevel), "log-level", "log from this `LEVEL` up: debug, info, warn or error")
	flags.BoolVar(&o.detach, "detach", false, "go into the background once ready, and log to a file beside the socket")
	flags.BoolVar(&o.automatic, "automatic", false, "exit after the last run")
	flags.Lookup("automatic").Hidden = true
	deviceFlag(cmd, &o.emulator.Devices)
	allowUserFlag(cmd, &o.emulator.AllowUsers,
		"let this `USER` connect too; may repeat; needs --socket in a folder that the user can enter")
	o.startFeatures = addFeatures(cmd, o.faults.feature, metricsFeature)
	config.MarkPath(flags, "socket")
	config.Exclude(flags, "config", "detach", "automatic")
	return cmd
}

func (o *serveOptions) serve(cmd *cobra.Command, starter *attach.Starter) error {
	if o.automatic {
		o.emulator.Linger = automaticLinger
	} else if err := o.readConfig(cmd); err != nil {
		return err
	}
	if err := o.chooseSocket(); err != nil {
		return err
	}
	socket := o.emulator.Socket
	if o.detach && !starter.Background() {
		if attach.Listening(socket) { // before its log is overwritten
			return fmt.Errorf("a daemon already listens on %s", socket)
		}
		if o.automatic {
			attach.ShedLimits()
		}
		return attach.StartBackground(attach.LogFile(socket), os.Args[1:])
	}

	signals := make(chan os.Signal, 1)
	for _, sig := range []os.Signal{unix.SIGTERM, unix.SIGINT, unix.SIGHUP} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	signal.Ignore(unix.SIGPIPE) // The log's reader may leave.
	log, endLog := logqueue.Wrap(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: o.logLevel})))
	defer endLog()
	o.emulator.Log, o.emulator.Seed = log, o.faults.daemonSeed()
	d, err := o.start()
	if err != nil {
		return err
	}
	defer d.Close()

	finishFeatures := func() error { return nil }
	if !o.automatic { // whose own connection would keep it alive
		conn, err := dial(socket)
		if err != nil {
			return err
		}
		defer conn.Close()
		finishFeatures, err = o.startFeatures(&session{socket: socket, conn: conn})
		if err != nil {
			return err
		}
	}
	if err := starter.Ready(); err != nil {
		log.Warn("could not announce readiness", "error", err)
	}
	select {
	case sig := <-signals:
		log.Info("stopping", "signal", sig.String())
		signal.Stop(signals) // A second one ends us at once.
	case <-d.Done():
	}
	return finishFeatures()
}

// start starts the emulator. An automatic daemon waits for the one before it to finish leaving.
func (o *serveOptions) start() (*daemon.Daemon, error) {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		d, err := startEmulator(o.emulator)
		if !o.automatic || !errors.Is(err, unix.EWOULDBLOCK) || time.Now().After(deadline) {
			return d, err
		}
	}
}

func (o *serveOptions) readConfig(cmd *cobra.Command) error {
	if o.configFile != "" {
		return config.Load(o.configFile, cmd.Flags())
	}
	if dir, err := os.UserConfigDir(); err == nil {
		path := filepath.Join(dir, "rxed", "rxed.toml")
		if _, err := os.Lstat(path); err == nil {
			return config.Load(path, cmd.Flags())
		}
	}
	return nil
}

func (o *serveOptions) chooseSocket() (err error) {
	socket := &o.emulator.Socket
	*socket = cmp.Or(*socket, os.Getenv(proto.EnvSocket))
	if *socket == "" {
		if len(o.emulator.AllowUsers) > 0 {
			return errors.New("other users cannot enter your runtime folder; " +
				"with --allow-user, give a --socket in a folder that they can")
		}
		*socket, err = attach.ServeSocket()
		return err
	}
	*socket, err = filepath.Abs(*socket)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o700)
	if len(o.emulator.AllowUsers) > 0 {
		mode = 0o711
	}
	return os.MkdirAll(filepath.Dir(*socket), mode)
}

// logLevel is the value of --log-level.
type logLevel slog.Level

func (l *logLevel) Set(name string) error {
	if (*slog.Level)(l).UnmarshalText([]byte(name)) != nil {
		return errors.New("the levels are debug, info, warn and error")
	}
	return nil
}

func (l *logLevel) String() string { return strings.ToLower(slog.Level(*l).String()) }
func (l *logLevel) Type() string   { return "string" }
