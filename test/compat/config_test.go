//go:build compat

package compat_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/rxed-project/rxed/test/internal/harness"
)

func inUTF16(text string, order binary.AppendByteOrder) (data []byte) {
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

// savedForms returns a text as the various editors would save it.
func savedForms(text string) map[string][]byte {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string][]byte{
		"plain":            []byte(text),
		"BOM and CRLF":     []byte("\ufeff" + crlf),
		"CR":               []byte(strings.ReplaceAll(text, "\n", "\r")),
		"final Ctrl-Z":     []byte(crlf + "\x1a"),
		"Latin-1 comment":  []byte("# caf\xe9\n" + text),
		"UTF-16LE":         inUTF16("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE":         inUTF16("\ufeff"+text, binary.BigEndian),
		"UTF-16LE, no BOM": inUTF16(text, binary.LittleEndian),
		"UTF-16BE, no BOM": inUTF16(text, binary.BigEndian),
	}
}

// In a release's configuration file, "# status: TEXT" is something that "rxed status --json" then prints.
// The daemon's socket is config/rxed.sock, unless "# socket: PATH" says where the file puts it.
func TestConfigurationFilesLoad(t *testing.T) {
	forReleases(t, func(t *testing.T, r release) {
		files, err := filepath.Glob(r.path("*.toml"))
		if err != nil || len(files) == 0 {
			t.Fatalf("%s has no configuration file: %v", r, err)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			must(t, err)
			for form, data := range savedForms(string(text)) {
				t.Run(filepath.Base(file)+"/"+form, func(t *testing.T) { mustLoad(t, string(text), data) })
			}
		}
	})
}

func mustLoad(t *testing.T, text string, data []byte) {
	h := harness.New(t)
	h.Mkdir("config")
	serve := h.Rxed("serve", "--config", h.WriteFile("config/rxed.toml", data))
	socket := h.Path("config/rxed.sock")
	if named := comments(text, "socket"); len(named) > 0 {
		socket = h.Path(named[0])
	} else {
		serve = serve.Args("--socket", socket)
	}
	var status harness.Result
	serve.Start().Await("the daemon at "+socket, func() bool {
		status = h.Rxed("status", "--json", "--socket", socket).Result()
		return status.ExitCode == 0
	})
	status.MustContain(comments(text, "status")...)
}

func comments(text, kind string) (values []string) {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, "# "+kind+": "); ok {
			values = append(values, strings.TrimSpace(value))
		}
	}
	return values
}
