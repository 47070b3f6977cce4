/* Trunkline's plugin ABI; docs/plugins.md is the guide.
 *
 * Generated from plugin-sdk/src/abi by
 * `UPDATE_HEADER=1 cargo test -p trunkline-conformance --test header`.
 * In the comments, constants lack their TL_ prefix and types their Tl. */

#ifndef TRUNKLINE_PLUGIN_H
#define TRUNKLINE_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of this contract. It changes only if old plugins cannot be served any more.
#define TL_ABI_VERSION 1

// A parameter that is true or false.
#define TL_PARAM_BOOL 0

// A parameter that is a whole number.
#define TL_PARAM_INTEGER 1

// A parameter that is a number of bytes.
#define TL_PARAM_SIZE 2

// A parameter that is text.
#define TL_PARAM_TEXT 3

// Selects a `PackingTable`.
#define TL_EXTENSION_PACKING 1

// Selects an `RdmaTable`.
#define TL_EXTENSION_RDMA 2

// Selects a `RegionTable`.
#define TL_EXTENSION_REGIONS 3

// Selects a `WithdrawalTable`.
#define TL_EXTENSION_WITHDRAWAL 5

// Selects a `PipelineTable`.
#define TL_EXTENSION_PIPELINE 7

// Selects a `DescriptionTable`.
#define TL_EXTENSION_DESCRIPTION 8

// Memory in the host's address space; the only kind so far.
#define TL_MEMORY_HOST 0

// Peers and transfers only read the memory, which may be mapped read-only.
#define TL_ACCESS_READ 0

// Peers and transfers may also write the memory.
#define TL_ACCESS_WRITE 1

// A path may break while both processes live. The host then keeps frames until they are
// acknowledged, and resends them.
#define TL_MODULE_CAN_FAIL 1

// Another send or a `flush` is likely soon, so the frame may be held back briefly. It must leave
// within milliseconds even if neither comes.
#define TL_SEND_MORE 1

// Also do the costly checks that most `progress` calls skip. The host sets this every so often
// and after every sleep.
#define TL_PROGRESS_THOROUGH 1

// The result of `deliver` when the host wants more frames.
#define TL_FLOW_CONTINUE 0

// The result of `deliver` when the host has what it waited for; `progress` may return early.
#define TL_FLOW_ENOUGH 1

// Selects a `OneSidedTable`. The module must have an `RdmaTable`(super::RdmaTable) too.
#define TL_EXTENSION_ONE_SIDED 6

// The module has no atomic operations.
#define TL_ATOMICITY_NONE 0

// Atomic operations are atomic against those that enter the target through the same module.
#define TL_ATOMICITY_MODULE 1

// They are also atomic against those of other modules and of processors.
#define TL_ATOMICITY_GLOBAL 2

// Copies the remote bytes to `local`.
#define TL_OPERATION_READ 0

// Copies `local` to the remote bytes. The module reads `local` only during the call.
#define TL_OPERATION_WRITE 1

// Adds `operand` to an aligned word of 8 bytes, whose previous value goes to `local`.
#define TL_OPERATION_FETCH_ADD 2

// Replaces such a word by `operand` if it equals `compare`. Its previous value goes to `local`.
#define TL_OPERATION_COMPARE_SWAP 3

// Selects a `TaggedTable`.
#define TL_EXTENSION_TAGGED 4

// Selects a `TaggedLimitsTable`.
#define TL_EXTENSION_TAGGED_LIMITS 12

// A `PROCESS_` flag: the user asked for the PML cm, so a software fabric will do.
#define TL_PROCESS_WANTS_TAGGED (1 << 8)

// Only this operation failed, or this peer or module is declined.
#define TL_SCOPE_OPERATION 0

// The path to the peer broke. It may come back, and other paths may work.
#define TL_SCOPE_RAIL 1

// The peer's process is gone.
#define TL_SCOPE_PEER 2

// The user's settings or limits are at fault, so the job must stop.
#define TL_SCOPE_SETTINGS 3

// Every peer so far is on this host, so nothing should listen on a network before `expose`.
#define TL_PROCESS_SINGLE_HOST 1

// The ranks of this host outnumber its processors.
#define TL_PROCESS_OVERSUBSCRIBED 2

// The job goes on when a rank dies, which any peer may do at any instruction. The host then fences it.
#define TL_PROCESS_SURVIVES_DEATHS 4

// The outcome of a call: `OK`, `AGAIN`, `PENDING` or `FAILED`.
typedef int32_t TlStatus;

// Borrowed bytes or UTF-8 text, without a terminator.
typedef struct {
  // The first byte; may be null if `len` is 0.
  const uint8_t *data;
  // How many bytes there are.
  size_t len;
} TlBytes;

// Declares a parameter and receives its value.
typedef struct {
  // The name without its `<framework>_<component>_` prefix.
  TlBytes name;
  // One of the `PARAM_` values.
  uint32_t kind;
  // The default, written as a user would write it.
  TlBytes default_value;
  // One sentence for `trunkline-info`.
  TlBytes help;
  // Set by the host: the value, unless it is text.
  int64_t number;
  // Set by the host: the text, valid until the next `param` call.
  TlBytes text;
} TlParam;

// Why something failed.
typedef struct {
  // One of the `SCOPE_` values.
  uint32_t scope;
  // The system's error number, or 0.
  int32_t os_error;
  // The cause and, where there is one, the remedy.
  TlBytes text;
} TlErrorInfo;

// What the host offers a component. Each function takes `context` first.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // The host's ABI version.
  uint32_t version;
  // The host's own state.
  void *context;
  // The highest level that `log` prints: 0 none, 1 error, 2 warning, 3 info, 4 debug, 5 trace.
  uint32_t log_level;
  // Logs one line. May be called from any thread.
  void (*log)(void *context, uint32_t level, TlBytes text);
  // Tells the user something once per job, whatever the log level.
  void (*notice)(void *context, TlBytes text);
  // Declares a parameter, during `open` or `query`. On `FAILED` the error is already set.
  TlStatus (*param)(void *context, TlParam *param);
  // Records why the current call is about to return `FAILED`.
  void (*set_error)(void *context, const TlErrorInfo *error);
} TlHostTable;

// Names a process uniquely, across jobs too.
typedef uint64_t TlPeerId;

// The identity of a process.
typedef struct {
  // Its name.
  TlPeerId id;
  // Equal for two processes exactly if they are on one host.
  uint64_t host;
  // Its job's secret. Whoever connects to it proves knowledge of this, and never sends it.
  uint8_t secret[32];
  // `PROCESS_` flags; 0 for a peer.
  uint32_t flags;
  // How many ranks of its job share its host; 0 for a peer.
  uint32_t local_size;
} TlProcess;

// What the host ranks a module by, and the sizes at which it changes protocol.
typedef struct {
  // One-way time of a small frame, in nanoseconds.
  uint64_t latency_ns;
  // Bandwidth in Mbit/s.
  uint64_t bandwidth_mbps;
  // Only the modules with the highest value carry traffic; the others stand by.
  uint64_t exclusivity;
  // Messages up to this size are sent without waiting for the receiver.
  uint64_t eager_limit;
  // The largest payload that `send_inline` takes; at least 256.
  uint64_t max_inline;
  // The largest payload that `send` takes; unused without `send`.
  uint64_t max_send;
  // Contiguous messages of at least this size use the RDMA extension, if there is one.
  uint64_t rdma_threshold;
} TlFigures;

// A module's own handle for one peer: an index or a pointer, as it likes.
typedef uint64_t TlEndpoint;

// A peer to add, and the module's answer.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Who the peer is.
  TlProcess process;
  // The addresses of the peer's modules of this component.
  const TlBytes *addresses;
  // How many addresses there are; at least one.
  size_t address_count;
  // Set by the module: its handle for the peer.
  TlEndpoint endpoint;
  // Set by the module: the index of the address whose keys its RDMA transfers use.
  size_t remote;
  // The module's figures, which it may adjust for this peer.
  TlFigures figures;
} TlPeerTable;

// The 16 bytes that start every frame. Only the host gives them meaning.
typedef struct {
  // The first word.
  uint64_t low;
  // The second word.
  uint64_t high;
} TlHeader;
// The length of a header on a wire.
#define TL_HEADER_LEN 16

// The host's handle for one pending operation.
typedef uint64_t TlToken;

// The upcalls, valid only during `progress`. They never call back into a module.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // The host's own state.
  void *context;
  // Lends the host a whole frame. Returns a `FLOW_` value.
  uint32_t (*deliver)(void *context, TlPeerId from, TlHeader header, TlBytes payload);
  // Asks where a payload of `len` bytes belongs; null means "use `deliver`". The place stays
  // writable until `placed`, `failed` for this peer, or `fence`. One at a time per connection.
  uint8_t *(*place)(void *context, TlPeerId from, TlHeader header, size_t len);
  // Says that the payload is in the place that `place` gave.
  void (*placed)(void *context, TlPeerId from, TlHeader header, size_t len);
  // Ends an operation that returned `PENDING`, with `OK` or `FAILED`.
  void (*complete)(void *context, TlToken token, TlStatus status);
  // Reports that the path to a peer broke or could not be made. The module has fenced it. A
  // later send to the same endpoint tries to connect afresh.
  void (*failed)(void *context, TlPeerId peer, const TlErrorInfo *error);
} TlSinkTable;

// What the host waits for while it sleeps.
typedef struct {
  // A descriptor that becomes readable when `progress` has work, or -1.
  int32_t fd;
  // Milliseconds after which `progress` must run anyway, or -1.
  int32_t timeout_ms;
} TlWaitInfo;

// A module. Each function takes `state` first; those marked optional may be null.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // `MODULE_` flags.
  uint32_t flags;
  // The module's own state.
  void *state;
  // The interface or port, such as `eth0`; empty if the component has only one module.
  TlBytes name;
  // Its figures; the user's parameters override them.
  TlFigures figures;
  // Returns what peers need to reach this module, valid until the next call.
  TlBytes (*address)(void *state);
  // Makes an endpoint without connecting, or fails with the reason why the peer is out of reach.
  TlStatus (*add_peer)(void *state, TlPeerTable *peer);
  // Copies a whole frame and returns `OK`, or takes nothing and returns `AGAIN`, as it also does
  // while it connects. `FAILED` counts as a `failed` upcall. Takes `SEND_` flags.
  TlStatus (*send_inline)(void *state,
                          TlEndpoint endpoint,
                          TlHeader header,
                          TlBytes payload,
                          uint32_t flags);
  // Makes the upcalls that are due. Returns how many things happened, or `FAILED` if the whole
  // module is lost. Takes `PROGRESS_` flags.
  int32_t (*progress)(void *state, const TlSinkTable *sink, uint32_t flags);
  // Optional. Frees the module.
  void (*close)(void *state);
  // Optional. Fences an endpoint and forgets it.
  void (*remove_peer)(void *state, TlEndpoint endpoint);
  // Optional. Prepares for sleep and returns `OK`, or `AGAIN` if `progress` has work already.
  // Other calls may come before `disarm`. Without it the host sleeps in short naps.
  TlStatus (*arm)(void *state, TlWaitInfo *wait);
  // Optional. Follows every `arm` that returned `OK`.
  void (*disarm)(void *state);
  // Optional. Like `send_inline` and in order with it, but may return `PENDING` and read the
  // payload until it completes `token`.
  TlStatus (*send)(void *state, TlEndpoint endpoint, TlHeader header, TlBytes payload, TlToken token);
  // Optional. Sends the frames held back under `SEND_MORE`.
  void (*flush)(void *state);
  // Optional. Drops the connections with a peer. Afterwards nothing more is written to its
  // places, and its pending operations complete as failed. Needed with `place`.
  void (*fence)(void *state, TlEndpoint endpoint);
  // Optional. Lifts `PROCESS_SINGLE_HOST`; the host then asks for the address again.
  TlStatus (*expose)(void *state);
  // Optional. Returns the table for an `EXTENSION_` value, which outlives the module, or null.
  const void *(*extension)(void *state, uint32_t id);
} TlModuleTable;

// Takes the modules that `query` finds.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // The host's own state.
  void *context;
  // Hands over one module. The host copies the table and the module's name.
  void (*offer)(void *context, const TlModuleTable *module);
} TlOfferTable;

// A kind of transport.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // The ABI version that the plugin was built for.
  uint32_t version;
  // The name that users select; the file is `mca_<framework>_<name>.so`.
  TlBytes name;
  // Declares the parameters and stores the component's state. Touches no device.
  TlStatus (*open)(const TlHostTable *host, void **state);
  // Offers a module per usable interface or port. `AGAIN` with an error set means that there
  // is none here, which is no fault; the text says why.
  TlStatus (*query)(void *state, const TlProcess *process, const TlOfferTable *offers);
  // Optional. Frees the state, after every module is closed.
  void (*close)(void *state);
} TlComponentTable;

// Memory made ready for transfers.
typedef struct {
  // The module's own handle.
  uint64_t handle;
  // What a peer needs to reach the memory.
  uint64_t key;
} TlRegistration;

// A short access to a peer's memory. Words are in the byte order of the processor.
typedef struct {
  // An `OPERATION_` value.
  uint32_t kind;
  // Memory that need be neither registered nor aligned. It stays writable until the operation
  // completes, except for a write.
  uint8_t *local;
  // Its length: from 1 to the table's `max_len`, and 8 for an atomic operation.
  size_t len;
  // The address in the peer's process.
  uint64_t remote;
  // The key from the peer's `register_window`.
  uint64_t remote_key;
  // What an atomic operation adds or stores.
  uint64_t operand;
  // What a compare-and-swap expects.
  uint64_t compare;
  // Completed if the call returns `PENDING`.
  TlToken token;
} TlOperation;

// Short operations that need no call in the peer.
//
// An operation takes effect only after every write that was started on its endpoint before it, and
// that has not completed as failed by then. Reads and atomic operations may pass each other. One
// that completes as failed may have taken effect, wholly or in part, but takes none afterwards.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // An `ATOMICITY_` value.
  uint32_t atomicity;
  // The longest read or write; at least 256.
  size_t max_len;
  // Registers writable host memory for these operations and for `get` and `put`. Writes to it
  // become visible in their order. `deregister_memory` ends the registration.
  TlStatus (*register_window)(void *state, uint8_t *base, size_t len, TlRegistration *registration);
  // Returns `OK` if operations on the endpoint need nothing more of the peer. Otherwise it starts
  // to connect and returns `AGAIN`, or fails if no connection is to be had. It must be cheap.
  TlStatus (*connect)(void *state, TlEndpoint endpoint);
  // Starts an operation. After `AGAIN` or `FAILED` nothing has been started.
  TlStatus (*start)(void *state, TlEndpoint endpoint, const TlOperation *operation);
  // Gives the endpoint that leads back to this module, the same each time. It serves only for
  // `connect` and `start`, and its failures cause no `failed` upcall.
  TlStatus (*loopback)(void *state, TlEndpoint *endpoint);
} TlOneSidedTable;

// A payload that the host writes on demand.
typedef struct {
  // The payload's length, at most `max_inline`.
  size_t len;
  // The host's own state.
  void *context;
  // Writes `len` bytes to `buffer`.
  void (*fill)(void *context, uint8_t *buffer);
} TlFiller;

// Lets the host pack scattered data straight into the module's buffer.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Like `send_inline`; calls the filler once if it takes the frame.
  TlStatus (*send_packed)(void *state,
                          TlEndpoint endpoint,
                          TlHeader header,
                          const TlFiller *filler,
                          uint32_t flags);
} TlPackingTable;

// A copy between registered memory here and at a peer.
typedef struct {
  // The local memory, valid until the transfer completes.
  uint8_t *local;
  // The handle of a registration that covers it.
  uint64_t local_handle;
  // The address in the peer's process.
  uint64_t remote;
  // The key of the peer's registration.
  uint64_t remote_key;
  // How many bytes to copy; any number.
  size_t len;
  // Completed if the call returns `PENDING`.
  TlToken token;
} TlTransfer;

// Copies to and from a peer's memory. After a failure the host moves the data in frames instead.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Registers memory of a `MEMORY_` kind for an `ACCESS_` mode.
  TlStatus (*register_memory)(void *state,
                              uint8_t *base,
                              size_t len,
                              uint32_t memory,
                              uint32_t access,
                              TlRegistration *registration);
  // Ends a registration.
  void (*deregister_memory)(void *state, uint64_t handle);
  // Reads the peer's memory. `OK` means that the data is already here.
  TlStatus (*get)(void *state, TlEndpoint endpoint, const TlTransfer *transfer);
  // Writes the peer's memory; complete once the data is there.
  TlStatus (*put)(void *state, TlEndpoint endpoint, const TlTransfer *transfer);
} TlRdmaTable;

// One process's mapping of shared memory.
typedef struct {
  // Where it is mapped, aligned to a page.
  uint8_t *base;
  // Its length in bytes.
  size_t len;
  // What a peer passes to `attach` while the creator still holds the region.
  uint64_t key;
} TlRegion;

// Memory that peers load and store directly.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Maps `region.len` zeroed bytes and sets the base and the key.
  TlStatus (*create)(void *state, TlRegion *region);
  // Maps the peer's region of this length and key, and sets the base. May return `AGAIN`.
  TlStatus (*attach)(void *state, TlEndpoint endpoint, TlRegion *region);
  // Unmaps a created or attached region. `close` should leave unreleased ones mapped.
  void (*release)(void *state, const TlRegion *region);
  // Ends the peer's sleep, if it has armed this module.
  void (*wake)(void *state, TlEndpoint endpoint);
} TlRegionTable;

// What a message is matched by.
typedef struct {
  // The receiver's matching space.
  uint32_t context;
  // The sender's rank in its job; in a receive or probe, -1 for any.
  int32_t source;
  // The tag; in a receive or probe, -1 for any.
  int32_t tag;
} TlLabel;

// What a receive or a probe found.
typedef struct {
  // The message's label.
  TlLabel label;
  // Whether the receive was cancelled instead.
  bool cancelled;
  // The message's whole length, which may exceed the buffer's.
  size_t len;
  // The module's handle for a claimed message, which is not 0.
  uint64_t claim;
} TlFound;

// A receive to post.
typedef struct {
  // What it accepts.
  TlLabel label;
  // The claimed message to take instead, or 0.
  uint64_t claim;
  // Where the data goes; writable until the token completes.
  uint8_t *buffer;
  // The buffer's length.
  size_t len;
  // Filled before the token completes with `OK`.
  TlFound *found;
  // Completed during `progress`.
  TlToken token;
} TlReceive;

// Matched messages. The module queues what the fabric cannot take yet.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Returns `OK`, or `PENDING` and reads the payload until it completes `token`. A synchronous
  // send completes only after it has been matched.
  TlStatus (*send)(void *state,
                   TlEndpoint endpoint,
                   TlLabel label,
                   TlBytes payload,
                   bool synchronous,
                   TlToken token);
  // Returns `PENDING`.
  TlStatus (*receive)(void *state, const TlReceive *receive);
  // Describes the message that a receive would get, or returns `AGAIN`. No receive matches a
  // message that is claimed.
  TlStatus (*probe)(void *state, TlLabel label, bool claim, TlFound *found);
  // Tries to withdraw a receive, which completes either way.
  void (*cancel)(void *state, TlToken token);
} TlTaggedTable;

// The labels that a module can tell apart. All ranks of a job must get the same.
typedef struct {
  // Contexts lie below this. It is at least 256, and contexts times tags is at least 2^32.
  uint32_t contexts;
  // The largest tag, which is one less than a power of two and at least 32,767.
  int32_t max_tag;
  // Whether messages arrive from a peer on another host that has not been added. The host then
  // adds one only before it sends to it or names it as a source, and after a receive from it.
  bool adds_on_demand;
} TlTaggedLimits;

// Lets a tagged module fit its labels to the job.
//
// A host that knows this table makes a label's source the low 24 bits of the sender's id.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Called once, before `address`, with the number of ranks in the job and with no limits.
  // Lowers the `limits`, or fails if it cannot serve so many ranks.
  TlStatus (*fit)(void *state, uint32_t ranks, TlTaggedLimits *limits);
} TlTaggedLimitsTable;

// Lets a module with regions free what only `attach` needs, such as a descriptor.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Says that no further peer will attach a region. All its mappings stay until their `release`.
  void (*withdraw)(void *state, const TlRegion *region);
} TlWithdrawalTable;

// Lets a module tell the user what it has chosen, and why.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Returns lines of the form `name: value`, valid until the next call. `--explain` shows only
  // the first line of a module that stands by, and never a line named `address`.
  TlBytes (*describe)(void *state);
} TlDescriptionTable;

// Lets a module whose registrations pin memory have long transfers registered piece by piece.
//
// The host then registers the next pieces while one moves, and holds at most three for each peer
// and direction. It also registers up to four pieces in all for sends that await their receive.
typedef struct {
  // The size of this table in bytes.
  uint32_t size;
  // Returns the longest piece for a transfer of `len` bytes, or 0 to have it registered whole.
  size_t (*piece_len)(void *state, size_t len);
} TlPipelineTable;

// Done.
#define TL_OK 0

// Nothing happened for want of a resource; the host calls `progress` and tries again.
#define TL_AGAIN 1

// Accepted; exactly one `complete` upcall follows.
#define TL_PENDING 2

// Failed; the plugin has passed the cause to the host's `set_error`.
#define TL_FAILED -1

// What every plugin exports. Both tables live as long as the process.
#ifdef __cplusplus
extern "C"
#endif
__attribute__((visibility("default")))
const TlComponentTable *trunkline_plugin(const TlHostTable *host);

// Lends a string literal.
#define TL_TEXT(literal) ((TlBytes){(const uint8_t *)"" literal, sizeof(literal) - 1})

#endif
