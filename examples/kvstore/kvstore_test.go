package main

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// start runs a server until the test ends, and returns a way to make clients.
func start(t *testing.T) func() *client {
	host := verbstest.NewFabric(t, "rxe").Host()
	open := func() *verbs.Device {
		device, err := host.Open("")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = device.Close() })
		return device
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	device, stopped := open(), make(chan error)
	go func() { stopped <- serve(t.Context(), device, listener) }()
	t.Cleanup(func() {
		listener.Close()
		if err := <-stopped; !errors.Is(err, net.ErrClosed) {
			t.Error(err)
		}
	})
	return func() *client {
		c, err := dial(open(), listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { c.conn.Close() })
		return c
	}
}

func TestReadersNeverSeeHalfAValue(t *testing.T) {
	connect := start(t)
	writer, reader := connect(), connect()
	if _, err := reader.get(t.Context(), "key"); !errors.Is(err, errNotFound) {
		t.Fatalf("an empty store answered %v", err)
	}
	const last = 'z'
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for letter := '!'; letter <= last; letter++ {
			if err := writer.put(t.Context(), "key", strings.Repeat(string(letter), 200)); err != nil {
				t.Error(err)
			}
		}
	})
	for !t.Failed() {
		value, err := reader.get(t.Context(), "key")
		if errors.Is(err, errNotFound) {
			continue
		}
		if err != nil || len(value) != 200 || strings.Count(value, value[:1]) != 200 {
			t.Fatalf("got %q, %v", value, err)
		}
		if value[0] == last {
			break
		}
	}
}

func TestAFullBucketRefusesNewKeys(t *testing.T) {
	c := start(t)()
	var keys []string
	for i := 0; len(keys) <= bucketSize/slotSize; i++ {
		if key := fmt.Sprint(i); bucketOffset(key) == 0 {
			keys = append(keys, key)
		}
	}
	for _, key := range keys[1:] {
		if err := c.put(t.Context(), key, "value of "+key); err != nil {
			t.Fatal(err)
		}
	}
	if err := c.put(t.Context(), keys[0], ""); err == nil || err.Error() != errFull.Error() {
		t.Errorf("one key too many gave %v", err)
	}
	for _, key := range keys[1:] {
		if value, err := c.get(t.Context(), key); value != "value of "+key {
			t.Errorf("key %s holds %q, %v", key, value, err)
		}
	}
}
