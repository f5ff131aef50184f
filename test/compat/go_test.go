package compat

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// compiled returns the public packages, and an importer of all that they use.
func compiled(t *testing.T) (public []string, _ types.Importer) {
	t.Helper()
	for _, p := range list(t, "./...") {
		if isPublic(p.ImportPath) && p.Name != "main" {
			public = append(public, p.ImportPath)
		}
	}
	exports := map[string]string{}
	for _, p := range list(t, append([]string{"-export", "-deps"}, public...)...) {
		exports[p.ImportPath] = p.Export
	}
	return public, importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

func TestTheGoAPI(t *testing.T) {
	public, from := compiled(t)
	var features []string
	for _, path := range public {
		p, err := from.Import(path)
		require.NoError(t, err)
		for _, name := range p.Scope().Names() {
			if token.IsExported(name) {
				for _, feature := range (describer{p}).object(p.Scope().Lookup(name)) {
					features = append(features, short(path)+": "+feature)
				}
			}
		}
	}
	holdsPromises(t, "go.txt", features)
}

// describer gives one line for each thing that a program can depend on.
type describer struct{ home *types.Package }

func (d describer) object(o types.Object) []string {
	switch o := o.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", o.Name(), d.text(o.Type()), o.Val().ExactString())}
	case *types.Func:
		return []string{"func " + o.Name() + strings.TrimPrefix(d.text(o.Type()), "func")}
	case *types.TypeName:
		return d.named(o.Name(), types.Unalias(o.Type()))
	default:
		return []string{fmt.Sprintf("var %s %s", o.Name(), d.text(o.Type()))}
	}
}

func (d describer) named(name string, t types.Type) (lines []string) {
	if named, ok := t.(*types.Named); !ok || named.Obj().Pkg() != d.home && isPublic(named.Obj().Pkg().Path()) {
		return []string{fmt.Sprintf("type %s = %s", name, d.text(t))}
	}
	if types.Comparable(t) {
		lines = append(lines, fmt.Sprintf("type %s is comparable", name))
	}
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		lines = append(lines, fmt.Sprintf("type %s struct", name))
		for i := range underlying.NumFields() {
			if field := underlying.Field(i); field.Exported() {
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", name, field.Name(), d.text(field.Type()), underlying.Tag(i))))
			}
		}
	default:
		lines = append(lines, fmt.Sprintf("type %s %s", name, d.text(underlying)))
	}
	for method := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		receiver := name
		if types.NewMethodSet(t).Lookup(d.home, method.Obj().Name()) == nil {
			receiver = "*" + name
		}
		if method.Obj().Exported() {
			lines = append(lines, fmt.Sprintf("method (%s) %s%s", receiver, method.Obj().Name(), strings.TrimPrefix(d.text(method.Type()), "func")))
		}
	}
	return lines
}

// text leaves out the names of parameters, which may change. An interface is one line,
// since a new method would break those who implement it.
func (d describer) text(t types.Type) string {
	switch t := t.(type) {
	case *types.Signature:
		return "func" + d.signature(t)
	case *types.Interface:
		if t.IsMethodSet() && t.NumMethods() > 0 {
			var methods []string
			for method := range t.Methods() {
				methods = append(methods, method.Name()+d.signature(method.Signature()))
			}
			return "interface{ " + strings.Join(methods, "; ") + " }"
		}
	}
	return types.TypeString(t, func(p *types.Package) string {
		if p == d.home {
			return ""
		}
		return short(p.Path())
	})
}

func (d describer) signature(s *types.Signature) (text string) {
	var generics, parameters, results []string
	for generic := range s.TypeParams().TypeParams() {
		generics = append(generics, generic.String()+" "+d.text(generic.Constraint()))
	}
	for parameter := range s.Params().Variables() {
		parameters = append(parameters, d.text(parameter.Type()))
	}
	for result := range s.Results().Variables() {
		results = append(results, d.text(result.Type()))
	}
	if last := len(parameters) - 1; s.Variadic() {
		parameters[last] = "..." + strings.TrimPrefix(parameters[last], "[]")
	}
	if generics != nil {
		text = "[" + strings.Join(generics, ", ") + "]"
	}
	text += "(" + strings.Join(parameters, ", ") + ")"
	if results != nil {
		text += " (" + strings.Join(results, ", ") + ")"
	}
	return text
}
