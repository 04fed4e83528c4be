// Command summary runs "go test", and ends by saying which tests were left out and why:
//
//	summary go test FLAGS... PACKAGES...
//
// With RXED_TEST_NO_SKIP set, a test that was left out is a failure.
package main

import (
	"errors"
	"log"
	"os"
	"os/exec"
	"slices"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: summary go test FLAGS... PACKAGES...")
	}
	if err := run(os.Args[1:3], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(goTest, args []string) error {
	cmd := exec.Command(goTest[0], slices.Concat(goTest[1:], []string{"-json"}, args)...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	r := newReport(os.Stdout, slices.Contains(args, "-v"))
	err = errors.Join(r.read(events), cmd.Wait())
	r.sumUp()
	if err == nil && len(r.skipped) > 0 && os.Getenv("RXED_TEST_NO_SKIP") != "" {
		return errors.New("RXED_TEST_NO_SKIP is set, so no test may be left out")
	}
	return err
}
