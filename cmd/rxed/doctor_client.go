package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/rxed-project/rxed/internal/attach"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
)

// doctorClient is the doctor's Go program. It has a process of its own, whose memory
// the daemon must reach as it would any client's. It exits as a probe of the shim does.
func doctorClient(ctx context.Context) error {
	if err := useEveryDevice(ctx); err != nil {
		fmt.Println(err)
		return withExitCode(int(attach.ProbeFailed), nil)
	}
	return withExitCode(int(attach.ProbePassed), nil)
}

func useEveryDevice(ctx context.Context) error {
	names, err := verbs.DefaultHost().Devices()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := writePrivateMemory(ctx, name); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return connectToSelf(ctx)
}

func writePrivateMemory(ctx context.Context, name string) error {
	device, err := verbs.Open(name)
	if err != nil {
		return err
	}
	defer device.Close()
	p, err := newDemoPair(device, func(pd *verbs.PD) (*verbs.MR, error) {
		return pd.RegisterMR(make([]byte, demoSize), verbs.FullAccess)
	})
	if err != nil {
		return err
	}
	_, _ = rand.Read(p.local.Bytes()) // never fails
	if err := p.run(ctx, p.request(verbs.OpWrite, demoSize)); err != nil {
		return err
	}
	if !bytes.Equal(p.local.Bytes(), p.remote.Bytes()) {
		return errors.New("a WRITE completed, but its data did not arrive")
	}
	return nil
}

func connectToSelf(ctx context.Context) error {
	listener, err := cm.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	accepted := make(chan error, 1)
	go func() {
		_, err := listener.Accept(ctx)
		accepted <- err
	}()
	conn, err := cm.Dial(ctx, listener.Addr().String())
	if err != nil {
		return err
	}
	defer conn.Close()
	return <-accepted
}
