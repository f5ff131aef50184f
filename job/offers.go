package job

import (
	"encoding/json"
	"sync"
)

// offerHandler answers a call's key with its offer.
const offerHandler = "subgroup"

// offer is where the first member of a [Group.Subgroup] has opened the hub.
type offer struct {
	// Token is new for each attempt, and names its hub and its view.
	Token   string `json:"token"`
	Address string `json:"address,omitempty"`
}

// offers has a rank's calls of Subgroup in progress. mu guards byKey, and is a leaf lock.
type offers struct {
	mu    sync.Mutex
	byKey map[string]offer // empty where the call has no hub
}

// begin reports false if such a call is in progress.
func (o *offers) begin(key string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, busy := o.byKey[key]; busy {
		return false
	}
	if o.byKey == nil {
		o.byKey = map[string]offer{}
	}
	o.byKey[key] = offer{}
	return true
}

func (o *offers) set(key string, made offer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.byKey[key] = made
}

func (o *offers) end(key string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.byKey, key)
}

func (o *offers) answer(_ int, question json.RawMessage) any {
	var key string
	o.mu.Lock()
	defer o.mu.Unlock()
	if json.Unmarshal(question, &key) != nil || o.byKey[key].Token == "" {
		return nil
	}
	return o.byKey[key]
}
