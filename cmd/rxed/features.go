package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/control/admin"
)

// A feature adds its flags to a command and returns what acts on them.
// The flags of "rxed serve" are also the keys of its configuration file.
type feature func(cmd *cobra.Command) startFeature

// startFeature is called once the daemon is up, and before a run's program
// starts. Unless finish is nil, it is called after the program has ended, or
// before "rxed serve" stops its daemon.
type startFeature func(s *session) (finish func() error, err error)

// session is a command's hold on a daemon.
type session struct {
	socket string
	// conn lasts as long as the session. Use [dial] for a call that turns into a stream.
	conn *admin.Conn
	// token names the run; it is empty for "rxed serve".
	token string
	// private says that the daemon serves this run alone.
	private bool
	quiet   bool
}

// note is [say], unless the user asked for quiet.
func (s *session) note(format string, args ...any) {
	if !s.quiet {
		say(format, args...)
	}
}

func addFeatures(cmd *cobra.Command, features ...feature) startFeature {
	var starts []startFeature
	for _, add := range features {
		starts = append(starts, add(cmd))
	}
	return func(s *session) (func() error, error) {
		var finishes []func() error
		finishAll := func() (err error) {
			for _, finish := range slices.Backward(finishes) {
				err = errors.Join(err, finish())
			}
			return err
		}
		for _, start := range starts {
			finish, err := start(s)
			if err != nil {
				return nil, errors.Join(err, finishAll())
			}
			if finish != nil {
				finishes = append(finishes, finish)
			}
		}
		return finishAll, nil
	}
}
