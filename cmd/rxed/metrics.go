package main

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/observe/metrics"
)

// metricsAddress is the value of --metrics.
type metricsAddress string

func (a *metricsAddress) Set(text string) error {
	address, err := metrics.Address(text)
	*a = metricsAddress(address)
	return err
}

func (a *metricsAddress) String() string { return string(*a) }
func (a *metricsAddress) Type() string   { return "string" }

func metricsFeature(cmd *cobra.Command) startFeature {
	var address metricsAddress
	cmd.Flags().Var(&address, "metrics", "serve Prometheus metrics at `ADDR`: a port on loopback, or HOST:PORT")
	return func(s *session) (func() error, error) {
		if address == "" {
			return nil, nil
		}
		listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", string(address))
		if err != nil {
			return nil, fmt.Errorf("--metrics: %w", err)
		}
		say("metrics are at http://%v/metrics", listener.Addr())
		status := func() (report.Status, error) { return admin.GetStatus.Call(s.conn, false) }
		return metrics.Serve(listener, status), nil
	}
}
