package main

import (
	"context"
	"fmt"

	"github.com/toolmux/toolmux"
)

func Example() {
	if err := run(context.Background(), toolmux.ModelFunc(standIn)); err != nil {
		fmt.Println(err)
	}
	// Output:
	// shop_order {"item": "tea", "count": 2}
	//   asked: Pay for 2 × tea?
	//   result: ordered 2 × tea
	// clerk_ordering {"task": "Order 3 candles"}
	//   asked: Pay for 3 × candles?
	//   result: I have ordered 3 × candles.
}
