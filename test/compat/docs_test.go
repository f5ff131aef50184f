package compat

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/internals/*.md"} {
		paths, err := filepath.Glob(filepath.Join(repository, pattern))
		require.NoError(t, err)
		for _, path := range paths {
			page := strings.TrimPrefix(path, repository+"/")
			texts[page] = read(t, page)
		}
	}
	return texts
}

// Code is either quoted from the example port, which is a module of its own, or compiled here.
func TestTheCodeInTheDocsCompiles(t *testing.T) {
	_, from := compiled(t)
	port := read(t, "examples/acme/acme.go") + read(t, "examples/acme/acme_test.go") + read(t, "examples/acme/cmd/devinfo/main.go") +
		read(t, "examples/acme/cmd/libhalyard/main.go")
	surroundings, seen := read(t, "test/compat/testdata/surroundings.txt"), 0
	for page, text := range pages(t) {
		for _, code := range captures("(?s)```go\n(.*?)```", text) {
			seen++
			if strings.Contains(port, code) {
				continue
			}
			whole := strings.HasPrefix(code, "package ")
			if !whole {
				code = surroundings + "func _() error {\n" + code + "return nil\n}"
			}
			files := token.NewFileSet()
			file, err := parser.ParseFile(files, page, code, 0)
			require.NoError(t, err)
			config := types.Config{Importer: from, Error: func(err error) {
				assert.True(t, !whole && strings.Contains(err.Error(), " and not used"), err)
			}}
			_, _ = config.Check("main", files, []*ast.File{file}, nil) // Error has had them all
		}
	}
	assert.NotZero(t, seen)
}

func TestTheLinksInTheDocsLeadSomewhere(t *testing.T) {
	texts := pages(t)
	for page, text := range texts {
		for _, link := range captures(`\]\(([^):]+)\)`, text) {
			path, anchor, _ := strings.Cut(link, "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			_, err := os.Stat(filepath.Join(repository, target))
			if assert.NoError(t, err, page) && anchor != "" {
				assert.Contains(t, anchors(texts[target]), anchor, "%s links to %s", page, link)
			}
		}
	}
}

func anchors(text string) (names []string) {
	for _, heading := range captures(`(?m)^#+ (.*)`, text) {
		names = append(names, strings.Join(captures(`([\w-]+)`, strings.ReplaceAll(strings.ToLower(heading), " ", "-")), ""))
	}
	return names
}
