//go:build linux

package abi

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// table pairs Go declarations with those of C headers. The C side is read from
// the compiler's debug information, so a table holds no sizes or offsets.
//
// A field matches a member, at any depth, of the same offset, size and name,
// ignoring case and underscores. Blank fields are padding.
type table struct {
	headers []string
	// source declares structures that the headers lack.
	source    string
	layouts   []layout
	constants map[string]uint64 // by the name of a C enumerator or macro
	// recent names the structures and constants that older headers lack. They
	// are compared where the headers have them.
	recent []string
}

type layout struct {
	goType reflect.Type
	// cName is a structure's tag, optionally followed by members: "rxe_send_wr.wr.ud".
	cName   string
	renames map[string]string
	partial bool
}

// mirrors says that T is laid out as cName. Each rename is "Field=member".
func mirrors[T any](cName string, renames ...string) layout {
	l := layout{goType: reflect.TypeFor[T](), cName: cName, renames: map[string]string{}}
	for _, rename := range renames {
		field, member, _ := strings.Cut(rename, "=")
		l.renames[field] = member
	}
	return l
}

// begins is [mirrors] for a T that holds only the start of cName.
func begins[T any](cName string, renames ...string) layout {
	l := mirrors[T](cName, renames...)
	l.partial = true
	return l
}

var tables []table

func register(t table) table { //nolint:unparam // The result lets a declaration call it.
	tables = append(tables, t)
	return t
}

func TestParityWithC(t *testing.T) {
	for _, tab := range tables {
		t.Run(filepath.Base(tab.headers[0]), func(t *testing.T) {
			c := compile(t, tab)
			for _, l := range tab.layouts {
				if cType := c.lookup(l.cName); cType != nil {
					for _, difference := range l.differences(cType) {
						t.Errorf("%v against %s: %s", l.goType, l.cName, difference)
					}
				} else {
					tab.absent(t, l.cName)
				}
			}
			for name, value := range tab.constants {
				if want, ok := c.constants[name]; !ok {
					tab.absent(t, name)
				} else if value != want {
					t.Errorf("%s is %#x in C and %#x in Go", name, want, value)
				}
			}
		})
	}
}

func (tab table) absent(t *testing.T, name string) {
	t.Helper()
	if slices.Contains(tab.recent, name) {
		t.Logf("the installed headers predate %s", name)
	} else {
		t.Errorf("the headers have no %s", name)
	}
}

func TestEveryStructureIsCompared(t *testing.T) {
	compared := map[string]bool{}
	for _, tab := range tables {
		for _, l := range tab.layouts {
			compared[l.goType.Name()] = true
			for _, field := range reflect.VisibleFields(l.goType) {
				if field.Anonymous {
					compared[field.Type.Name()] = true
				}
			}
		}
	}
	paths, _ := filepath.Glob("*.go")
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.TypeSpec); ok {
				if _, isStruct := spec.Type.(*ast.StructType); isStruct && !compared[spec.Name.Name] {
					t.Errorf("%s: no parity table names %s", path, spec.Name.Name)
				}
			}
		}
	}
}

func TestParityNoticesDifferences(t *testing.T) {
	type (
		swapped struct{ B, A uint32 }
		short   struct{ A uint32 }
		narrow  struct {
			A uint32
			B uint16
		}
	)
	pair := compile(t, table{source: "struct pair { unsigned a, b; };"}).lookup("pair")
	for _, l := range []layout{mirrors[swapped]("pair"), mirrors[short]("pair"), mirrors[narrow]("pair"), begins[short]("pair", "A=b")} {
		if len(l.differences(pair)) == 0 {
			t.Errorf("%v passes for struct pair", l.goType)
		}
	}
}

// member is a field of either language.
type member struct {
	name         string
	offset, size int64
}

func newMember(name string, offset, size int64) member {
	return member{strings.ToLower(strings.ReplaceAll(name, "_", "")), offset, size}
}

func (l layout) differences(cType dwarf.Type) (found []string) {
	if size := int64(l.goType.Size()); size > cType.Size() || size < cType.Size() && !l.partial {
		found = append(found, fmt.Sprintf("size %d, want %d", size, cType.Size()))
	}
	members := membersOf(cType, 0)
	for _, field := range reflect.VisibleFields(l.goType) {
		if field.Name == "_" || field.Anonymous {
			continue
		}
		name, renamed := l.renames[field.Name]
		if !renamed {
			name = field.Name
		}
		var offset uintptr
		for i := range field.Index {
			offset += l.goType.FieldByIndex(field.Index[:i+1]).Offset
		}
		if m := newMember(name, int64(offset), int64(field.Type.Size())); !slices.Contains(members, m) {
			near := slices.DeleteFunc(slices.Clone(members), func(c member) bool { return c.name != m.name && c.offset != m.offset })
			found = append(found, fmt.Sprintf("Go has %+v, C has %+v", m, near))
		}
	}
	return found
}

func fieldsOf(t dwarf.Type) []*dwarf.StructField {
	switch t := t.(type) {
	case *dwarf.TypedefType:
		return fieldsOf(t.Type)
	case *dwarf.StructType:
		return t.Field
	}
	return nil
}

func membersOf(t dwarf.Type, base int64) (members []member) {
	for _, field := range fieldsOf(t) {
		members = append(members, newMember(field.Name, base+field.ByteOffset, field.Type.Size()))
		members = append(members, membersOf(field.Type, base+field.ByteOffset)...)
	}
	return members
}

// declarations is what the C compiler made of a table's headers.
type declarations struct {
	structs   map[string]dwarf.Type
	constants map[string]uint64
}

func (d declarations) lookup(cName string) dwarf.Type {
	path := strings.Split(cName, ".")
	t := d.structs[path[0]]
	for _, name := range path[1:] {
		fields := fieldsOf(t)
		i := slices.IndexFunc(fields, func(f *dwarf.StructField) bool { return f.Name == name })
		if i < 0 {
			return nil
		}
		t = fields[i].Type
	}
	return t
}

func compile(t *testing.T, tab table) declarations {
	t.Helper()
	const macroPrefix = "macro_"
	var source strings.Builder
	for _, header := range tab.headers {
		fmt.Fprintf(&source, "#include <%s>\n", header)
	}
	fmt.Fprintln(&source, tab.source)
	for name := range tab.constants {
		fmt.Fprintf(&source, "#ifdef %s\nenum { %s%[1]s = %[1]s };\n#endif\n", name, macroPrefix)
	}
	object := filepath.Join(t.TempDir(), "abi.o")
	cc := exec.Command("cc", "-g", "-fno-eliminate-unused-debug-types", "-c", "-o", object, "-x", "c", "-")
	cc.Stdin = strings.NewReader(source.String())
	cc.Env = append(os.Environ(), "LC_ALL=C")
	out, err := cc.CombinedOutput()
	if regexp.MustCompile(`infiniband/\w+\.h: No such file`).Match(out) {
		t.Skip(`libibverbs-dev is not installed; "make packages" installs it`)
	}
	if err != nil {
		t.Fatalf("cc: %v\n%s", err, out)
	}

	d := declarations{structs: map[string]dwarf.Type{}, constants: map[string]uint64{}}
	types, err := typesIn(object)
	if err != nil {
		t.Fatal(err)
	}
	for _, cType := range types {
		switch cType := cType.(type) {
		case *dwarf.StructType:
			if !cType.Incomplete {
				d.structs[cType.StructName] = cType
			}
		case *dwarf.EnumType:
			for _, v := range cType.Val {
				d.constants[strings.TrimPrefix(v.Name, macroPrefix)] = uint64(v.Val)
			}
		}
	}
	return d
}

// typesIn returns the structures and enumerations of an object file.
func typesIn(object string) ([]dwarf.Type, error) {
	file, err := elf.Open(object)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := file.DWARF()
	if err != nil {
		return nil, err
	}
	var types []dwarf.Type
	for r := data.Reader(); ; {
		entry, err := r.Next()
		if entry == nil {
			return types, err
		}
		if entry.Tag == dwarf.TagStructType || entry.Tag == dwarf.TagEnumerationType {
			cType, err := data.Type(entry.Offset)
			if err != nil {
				return nil, err
			}
			types = append(types, cType)
		}
	}
}
