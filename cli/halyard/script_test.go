package halyard

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/halyard/halyard/internal/scripttest"
)

func TestMain(m *testing.M) { scripttest.Main(m, map[string]func(){"halyard": Main}) }

func TestScripts(t *testing.T) { testscript.Run(t, scripttest.Params("halyard")) }
