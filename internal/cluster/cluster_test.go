package cluster

import (
	"bytes"
	"encoding/gob"
	"reflect"
	"strings"
	"testing"
)

func TestParseSSH(t *testing.T) {
	command := func(host string, args ...string) Command {
		return Command{Host: host, Path: "sh", Argv: append([]string{"sh"}, args...), Remote: true}
	}
	background := command("host2", "-c", "true")
	background.NoInput, background.Detached = true, true
	for line, want := range map[string]Command{
		"host2":                              command("host2"),
		"-x host2 ls -l":                     command("host2", "-c", "ls -l"),
		"-qo A=b -p22 -l me me@host2 -T a b": command("host2", "-c", "a b"),
		"-- host2 -n":                        command("host2", "-c", "-n"),
		"host2 -- -n":                        command("host2", "-c", "-n"),
		"-xf host2 true":                     background,
	} {
		if got, err := ParseSSH(strings.Fields(line), "sh"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v, %v", line, got, err)
		}
	}
	for line, words := range map[string]string{
		"": "needs a host", "-x": "needs a host", "host2 -o": "needs a value", "-L 1:a:2 host2": "no option -L",
	} {
		if _, err := ParseSSH(strings.Fields(line), "sh"); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gave %v, want %q", line, err, words)
		}
	}
}

// FuzzCommand holds that the keeper takes only commands that name a program.
func FuzzCommand(f *testing.F) {
	for _, seed := range []Command{{}, {Host: "host1", Argv: []string{"\xff"}, Env: []string{"A=b"}}} {
		var encoded bytes.Buffer
		if err := gob.NewEncoder(&encoded).Encode(seed); err != nil {
			f.Fatal(err)
		}
		f.Add(encoded.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if command, err := readCommand(bytes.NewReader(data)); err == nil && len(command.Argv) == 0 {
			t.Error("an empty command was taken")
		}
	})
}
