// Kvcache moves the paged KV cache of an 8B model from a prefill process into a decode
// process, which verifies every page. Run both at once, or each by itself:
//
//	go run ./examples/kvcache
//	go run ./examples/kvcache -role decode -metadata decode.blob &
//	go run ./examples/kvcache -role prefill -metadata decode.blob
//
// Between machines, set HALYARD_LISTEN for decode and copy the file, which is a secret.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	_ "github.com/halyard/halyard" // every backend
)

var (
	role     = flag.String("role", "both", "prefill, decode or both")
	metadata = flag.String("metadata", "", "the `file` in which decode says how to reach it")
	backend  = flag.String("backend", "host", "host, or a GPU's such as cuda or hip")
	tokens   = flag.Int("tokens", 512, "the length of a prompt; a pool has room for two")
	requests = flag.Int("requests", 3, "how many prompts to move")
	timeout  = flag.Duration("timeout", 2*time.Minute, "when to give up")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatalf("kvcache -role %s: %v", *role, err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	defer cancel()
	switch {
	case *tokens < 1 || *tokens > maxTokens:
		return fmt.Errorf("-tokens must be from 1 to %d", maxTokens)
	case *role == "both":
		return both(ctx)
	case *metadata != "" && *role == "decode":
		return withWorker(ctx, "decode", decode)
	case *metadata != "" && *role == "prefill":
		return withWorker(ctx, "prefill", prefill)
	default:
		return errors.New("the role must be both, or else prefill or decode with -metadata")
	}
}

// both runs this program once in each role, and stops one if the other fails.
func both(ctx context.Context) (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "kvcache")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error)
	for _, role := range []string{"decode", "prefill"} {
		child := exec.CommandContext(ctx, self, os.Args[1:]...)
		child.Args = append(child.Args, "-role", role, "-metadata", filepath.Join(folder, "decode.blob"))
		child.Stdout, child.Stderr = os.Stdout, os.Stderr
		go func() { ended <- child.Run() }()
	}
	if err := <-ended; err != nil {
		stop()
		<-ended
		return err
	}
	return <-ended
}
