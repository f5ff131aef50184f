package systree

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func link(target string) *fstest.MapFile {
	return &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(target)}
}

func TestDotsAfterALinkStartFromWhereItLeads(t *testing.T) {
	tree := New(fstest.MapFS{"class/nic": link("../devices/pci/nic"), "devices/pci/nic/device": link(".."), "devices/pci/vendor": {Data: []byte("1\n\x00")}})
	for _, name := range []string{"class/nic/device/vendor", "class/nic/../vendor"} {
		content, err := tree.Read(name)
		require.NoError(t, err)
		assert.Equal(t, "1\n", content)
	}
	for _, name := range []string{"class/none", "class", "devices/pci/vendor/more"} {
		_, err := tree.Read(name)
		assert.Error(t, err, name)
	}
	assert.NoError(t, tree.EndScan(), "what is missing is no fault")
}

func TestOnlyAScanHasALimitOnAllReadsTogether(t *testing.T) {
	tree := New(fstest.MapFS{"slow": link(strings.Repeat("./", 2000) + "file"), "file": {}})
	var err error
	for reads := 0; err == nil; reads++ {
		require.Less(t, reads, maxSteps/2000+1)
		_, err = tree.Read("slow")
	}
	assert.ErrorIs(t, tree.EndScan(), errTooLarge)
	_, err = tree.Read("slow")
	assert.NoError(t, err)
}

func TestFoldersHaveLimits(t *testing.T) {
	deep := strings.Repeat("d/", MaxDepth) + "file"
	files := fstest.MapFS{deep: {}}
	_, err := New(files).Read(deep)
	assert.ErrorContains(t, err, "more than 64 folders deep")
	for i := range maxListing {
		files[fmt.Sprint(i)] = &fstest.MapFile{}
	}
	_, err = New(files).List(".")
	assert.ErrorContains(t, err, "more entries than the limit of 32768")
}
