// Package config sets a command's flags from a TOML file whose keys are the flags' names.
package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/pflag"
)

const maxSize = 1 << 20

// Annotations of flags.
const (
	excluded = "config-excluded"
	isPath   = "config-path"
)

// Exclude keeps flags out of the file.
func Exclude(flags *pflag.FlagSet, names ...string) { annotate(flags, excluded, names) }

// MarkPath makes the flags' values in the file relative to the file's folder, or with "~/" to the home.
func MarkPath(flags *pflag.FlagSet, names ...string) { annotate(flags, isPath, names) }

func annotate(flags *pflag.FlagSet, key string, names []string) {
	for _, name := range names {
		if err := flags.SetAnnotation(name, key, []string{}); err != nil {
			panic(err)
		}
	}
}

func annotated(flag *pflag.Flag, key string) bool {
	_, ok := flag.Annotations[key]
	return ok
}

// Load sets, from the file, each flag that the command line did not set.
func Load(path string, flags *pflag.FlagSet) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxSize+1))
	if err != nil {
		return err
	}
	if len(data) > maxSize {
		return fmt.Errorf("%s is larger than %d bytes, which no configuration is", path, maxSize)
	}
	return apply(path, data, flags)
}

// file is a configuration being read.
type file struct {
	path   string
	flags  *pflag.FlagSet
	parser unstable.Parser
}

func apply(path string, data []byte, flags *pflag.FlagSet) error {
	text, err := Decode(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	// Decoding finds what the bare parser lets pass, such as a repeated key.
	var document map[string]any
	if err := toml.Unmarshal([]byte(text), &document); err != nil {
		return syntaxError(path, text, err)
	}
	f := &file{path: path, flags: flags}
	f.parser.Reset([]byte(text))
	for f.parser.NextExpression() {
		if err := f.set(f.parser.Expression()); err != nil {
			return err
		}
	}
	return f.parser.Error()
}

func syntaxError(path, text string, err error) error {
	problem := strings.TrimPrefix(err.Error(), "toml: ")
	located, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return fmt.Errorf("%s: %s", path, problem)
	}
	number, _ := located.Position()
	if lines := strings.Split(text, "\n"); number >= 1 && number <= len(lines) {
		problem += syntaxHint(lines[number-1], problem)
	}
	return fmt.Errorf("%s:%d: %s", path, number, problem)
}

func (f *file) errorAt(node *unstable.Node, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", f.path, f.parser.Shape(node.Raw).Start.Line, fmt.Sprintf(format, args...))
}

func (f *file) set(expression *unstable.Node) error {
	var key *unstable.Node
	var parts []string
	for it := expression.Key(); it.Next(); {
		key, parts = it.Node(), append(parts, string(it.Node().Data))
	}
	name := strings.Join(parts, ".")
	if expression.Kind != unstable.KeyValue {
		return f.errorAt(key, `the file has no sections such as [%s]; `+
			`write only lines like device = ["rxe,name=rxe0", "mlx4"]`, name)
	}
	flag := f.flags.Lookup(name)
	if flag == nil || !settable(flag) {
		return f.errorAt(key, "unknown key %q; %s", name, suggestKey(name, f.flags))
	}
	if flag.Changed {
		return nil
	}
	value := expression.Value()
	if value.Kind != unstable.Array {
		return f.setValue(flag, key, value)
	}
	if kind := flag.Value.Type(); !strings.HasSuffix(kind, "Array") && !strings.HasSuffix(kind, "Slice") {
		return f.errorAt(key, "%s takes one value, not a list", name)
	}
	for it := value.Children(); it.Next(); {
		if err := f.setValue(flag, key, it.Node()); err != nil {
			return err
		}
	}
	return nil
}

func settable(flag *pflag.Flag) bool { return flag.Name != "help" && !annotated(flag, excluded) }

func (f *file) setValue(flag *pflag.Flag, key, value *unstable.Node) error {
	place, text := key, string(value.Data)
	if value.Raw.Length > 0 {
		place = value
	}
	switch value.Kind {
	case unstable.String:
	case unstable.Integer:
		if n, err := strconv.ParseInt(text, 0, 64); err == nil {
			text = strconv.FormatInt(n, 10)
		}
	case unstable.Bool:
		if flag.Value.Type() != "bool" {
			return f.errorAt(place, "%s is no switch; give it a value in quotes, or leave it out", flag.Name)
		}
	default:
		return f.errorAt(place, "%s takes text in quotes, as it would follow --%[1]s", flag.Name)
	}
	if annotated(flag, isPath) && text != "" {
		if value.Kind != unstable.String {
			return f.errorAt(place, "%s takes a path in quotes", flag.Name)
		}
		text = f.resolve(text)
	}
	if err := flag.Value.Set(text); err != nil {
		return f.errorAt(place, "%s = %q: %v", flag.Name, text, err)
	}
	flag.Changed = true
	return nil
}

func (f *file) resolve(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(f.path), path)
}
