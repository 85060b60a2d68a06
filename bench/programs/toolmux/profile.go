//go:build profile

package main

import (
	"log"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
)

// A first SIGUSR1 starts a CPU profile, and a second ends it and the program. The
// benchmark adds this file to the toolmux command too. It is left out of measured
// builds because linking pprof turns on the sampling of allocations.
func init() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		<-signals
		file, err := os.Create(os.Getenv("BENCH_PROFILE"))
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			log.Fatal(err)
		}
		<-signals
		pprof.StopCPUProfile()
		os.Exit(0)
	}()
}
