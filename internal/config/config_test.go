package config

import (
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/spf13/pflag"
)

func testFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	flags.String("socket", "", "")
	flags.String("config", "", "")
	flags.StringArray("device", nil, "")
	flags.IntSlice("allow-user", nil, "")
	flags.Bool("verbose", false, "")
	MarkPath(flags, "socket")
	Exclude(flags, "config")
	return flags
}

func settings(flags *pflag.FlagSet) string {
	var all []string
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			all = append(all, fmt.Sprintf("%s=%s", f.Name, f.Value))
		}
	})
	return strings.Join(all, " ")
}

const sample = `# café
socket = "run/rxed.sock"
device = [
  "rxe,name=a", # first
  'mlx4',
]
allow-user = 1_000
verbose = true
`

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	const want = `allow-user=[1000] device=["rxe,name=a",mlx4] socket=/etc/rxed/run/rxed.sock verbose=true`
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for name, text := range map[string]string{
		"plain":             sample,
		"BOM and CRLF":      "\ufeff" + crlf,
		"CR":                strings.ReplaceAll(sample, "\n", "\r"),
		"UTF-16LE":          inUTF16("\ufeff"+crlf, binary.LittleEndian),
		"UTF-16BE":          inUTF16("\ufeff"+sample, binary.BigEndian),
		"UTF-16, no BOM":    inUTF16(sample, binary.LittleEndian),
		"UTF-16BE, no BOM":  inUTF16(sample, binary.BigEndian),
		"UTF-16 and a byte": inUTF16("\ufeff"+sample, binary.LittleEndian) + "\n",
		"two BOMs, Ctrl-Z":  "\ufeff\ufeff" + sample + "\x1a",
		"BOM and Latin-1":   "\ufeff" + strings.ReplaceAll(sample, "é", "\xe9"),
		"Latin-1 comment":   strings.ReplaceAll(sample, "é", "\xe9"),
		"no final newline":  strings.TrimSpace(sample),
	} {
		flags := testFlags()
		if err := apply("/etc/rxed/rxed.toml", []byte(text), flags); err != nil || settings(flags) != want {
			t.Errorf("%s: got %s, %v", name, settings(flags), err)
		}
	}
}

func TestFlagReplacesTheFile(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	flags := testFlags()
	if err := flags.Parse([]string{"--device", "erdma"}); err != nil {
		t.Fatal(err)
	}
	err := apply("f", []byte("device = ['rxe']\nsocket = '~/s'"), flags)
	if want := "device=[erdma] socket=/home/ada/s"; err != nil || settings(flags) != want {
		t.Errorf("got %s, %v; want %s", settings(flags), err, want)
	}
}

var mistakes = map[string]string{
	"\r\ndevices = ['rxe']":          `f:2: unknown key "devices"; did you mean "device"?`,
	"Allow_User = 1":                 `f:1: unknown key "Allow_User"; did you mean "allow-user"?`,
	"config = 'other'":               `f:1: unknown key "config"; the keys are allow-user, device, socket, verbose`,
	"rxed.socket = 's'":              `f:1: unknown key "rxed.socket"`,
	"\n\n[[device]]\nmodel = 'rxe'":  "f:3: the file has no sections such as [device]",
	"device = {model = 'rxe'}":       "f:1: device takes text in quotes",
	"device = [['rxe']]":             "f:1: device takes text in quotes",
	"socket = ['a', 'b']":            "f:1: socket takes one value",
	"socket = true":                  "f:1: socket is no switch",
	"socket = 'caf\xe9'":             "f:1: invalid UTF-8",
	"socket = 7":                     "f:1: socket takes a path in quotes",
	"allow-user = [\n1,\n'x',\n]":    `f:3: allow-user = "x"`,
	"\ndevice = rxe":                 `; text needs quotes: device = "rxe"`,
	"device: rxe":                    `; write key = "value"`,
	"device = “rxe”":                 "; use straight quotes",
	"device = 'rxe'\ndevice = 'rxe'": `f:2: key device is already defined; give several values as a list`,
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range mistakes {
		if err := apply("f", []byte(text), testFlags()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(inUTF16(sample, binary.LittleEndian)))
	for text := range mistakes {
		f.Add([]byte(text))
	}
	place := regexp.MustCompile(`^f:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := apply("f", data, testFlags()); err != nil && !place.MatchString(err.Error()) {
			t.Errorf("the error names no line: %v", err)
		}
	})
}
