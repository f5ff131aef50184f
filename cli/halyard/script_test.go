package halyard

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/testutil/script"
)

func TestMain(m *testing.M) {
	script.Main(m, map[string]func(){"halyard": Main, "scenario": scenarioMain, "crashing": crashingMain})
}

type crashingDriver struct{ driver.Driver }

func (crashingDriver) Name() string                    { return "crashing" }
func (crashingDriver) Devices() ([]driver.Info, error) { panic("broken driver") }

// crashingMain is the command with one more backend, which crashes.
func crashingMain() {
	driver.Register(crashingDriver{})
	Main()
}

func TestScripts(t *testing.T) { testscript.Run(t, script.Params("halyard")) }

func TestLongValuesAreCut(t *testing.T) {
	script.QuotesLittle(t,
		"halyard LONG", "halyard help LONG", "halyard --LONG", "halyard -LONG", "halyard ---LONG", "halyard --LONG=1",
		"halyard run -n LONG true", "halyard run -n 1 LONG", "halyard run -n 1 ./LONG",
		"halyard status a LONG", "halyard status LONG", "halyard status LONG --trace LONG",
		"halyard bench LONG", "halyard bench reduce LONG", "halyard bench reduce -bLONG", "halyard bench reduce -e=LONG",
		"halyard bench reduce --json=LONG", "halyard bench reduce -d half,LONG", "halyard bench reduce -g LONG",
		"halyard bench reduce --backend LONG", "halyard bench reduce --backend host:LONG", "halyard bench reduce --transport LONG",
		"HALYARD_BACKEND=LONG halyard bench reduce", "HALYARD_DEVICE=LONG halyard bench reduce --np 2",
		"HALYARD_BACKEND=LONG HALYARD_DEVICE=host:0 halyard bench reduce", "HALYARD_TRANSPORT=LONG halyard bench reduce")
}
