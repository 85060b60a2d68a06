package budget

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestGreedyCallersLeaveRoomAndAreBoundedTogether(t *testing.T) {
	calls := NewSet().Calls
	fill := func(caller string) (n int64, refusal *Refusal) {
		hold := calls.For(caller)
		for refusal == nil {
			refusal, _ = errors.AsType[*Refusal](hold.Try(1))
		}
		return hold.Size(), refusal
	}
	for i, want := range []int64{2000, 1000, 500} {
		n, refusal := fill(fmt.Sprint(i))
		check.Equal(t, n, want)
		check.Equal(t, refusal.Own, true)
	}
	for i := range 100 {
		_, _ = fill(fmt.Sprint("later", i))
	}
	_, refusal := fill("last")
	check.Equal(t, refusal.Own, false)
	check.Equal(t, calls.total, 2*defaultCalls)
}

func TestEveryWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := NewSet().Requests
		full, waiting := requests.For("ann"), requests.For("ann")
		full.Force(defaultBytes - Small)
		refusedAfter := func() time.Duration {
			began := time.Now()
			check.Holds(t, waiting.Take(t.Context(), 2*Small), "limits.bytes")
			return time.Since(began)
		}
		check.Equal(t, refusedAfter(), 5*time.Second)
		check.Equal(t, refusedAfter(), 0) // nothing has finished since

		finishOne := func() {
			other := requests.For("ann")
			other.Force(1)
			other.Release()
		}
		finishOne()
		var finishing sync.WaitGroup
		finishing.Go(func() {
			for range 60 {
				time.Sleep(time.Second)
				finishOne()
			}
		})
		check.Equal(t, refusedAfter(), 30*time.Second)
		finishing.Wait()

		time.AfterFunc(time.Second, full.Release)
		check.Same(t, waiting.Take(t.Context(), 2*Small), "<nil>")
	})
}

// Messages of unknown length, some larger than a share, must neither wait for each other for ever nor pass the bound.
func TestMessagesThatGrowTogetherAllArrive(t *testing.T) {
	const limit, largest = 1 << 20, 3 << 19
	synctest.Test(t, func(t *testing.T) {
		set, random := NewSet(), rand.New(rand.NewPCG(1, 2))
		set.SetLimits(0, limit)
		var readers sync.WaitGroup
		for i := range 200 {
			size, pace := random.Int64N(largest), time.Duration(random.IntN(1000))*time.Microsecond
			readers.Go(func() {
				hold := set.Results.For(fmt.Sprint(i % 7))
				defer hold.Release()
				for read := int64(0); read < size; read += 64 << 10 {
					check.Same(t, hold.Reach(t.Context(), read), "<nil>")
					time.Sleep(pace)
				}
				hold.Arrived()
				set.Results.mu.Lock()
				var total int64
				for _, a := range set.Results.accounts {
					total += a.held
				}
				set.Results.mu.Unlock()
				if total > 2*limit+2*largest {
					t.Errorf("%d bytes are held", total)
				}
				time.Sleep(pace)
			})
		}
		readers.Wait()
		check.Same(t, fmt.Sprint(set.Results.total, set.Results.accounts, set.Results.led), "0 map[] false")
	})
}

func TestASmallCallAllocatesOnlyItsBody(t *testing.T) {
	set, body := NewSet(), strings.NewReader("")
	check.Equal(t, testing.AllocsPerRun(100, func() {
		body.Reset("a small request")
		request, call := set.Requests.For("ann"), set.Calls.For("ann")
		_, _ = request.ReadAll(t.Context(), body, body.Size())
		_ = call.Try(1)
		call.Release()
		request.Release()
	}), 1)
}

func TestAQueueThatMovesIsNotRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := NewSet().Requests
		var queue sync.WaitGroup
		for range 8 {
			queue.Go(func() {
				hold := requests.For("ann")
				defer hold.Release()
				check.Same(t, hold.Take(t.Context(), defaultBytes), "<nil>")
				time.Sleep(3 * time.Second)
			})
		}
		queue.Wait()
	})
}

func TestWaitersGetRoomInTheOrderOfTheirArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := NewSet().Requests
		first := requests.For("ann")
		first.Force(defaultBytes)
		var order []int
		var waiting sync.WaitGroup
		for i := range 5 {
			waiting.Go(func() {
				hold := requests.For("ann")
				check.Same(t, hold.Take(t.Context(), defaultBytes), "<nil>")
				order = append(order, i)
				hold.Release()
			})
			synctest.Wait()
		}
		first.Release()
		waiting.Wait()
		check.Same(t, order, "[0 1 2 3 4]")
		check.Equal(t, requests.total, 0)
	})
}
