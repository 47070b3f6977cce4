/* A round of messages between random ranks, in every mode, with and without wildcards. */

enum { MAX_MESSAGES = 24, TAGS = 3, ANY_SOURCE = 1, ANY_TAG = 2 };
enum Order { SENDS_FIRST, RECEIVES_FIRST, ALL_RECEIVES_FIRST, ORDERS };

typedef struct {
    int source, destination, tag, size, wildcards, claimed;
    const void *content;
    Layout sent_as, received_as;
} Message;

typedef struct {
    int source, tag, capacity;
    Layout layout;
    unsigned char *buffer;
} Receive;

typedef struct {
    enum Order order;
    Message messages[MAX_MESSAGES];
    Receive receives[MAX_MESSAGES];
    unsigned char *sent[MAX_MESSAGES];
    MPI_Request send_requests[MAX_MESSAGES], receive_requests[MAX_MESSAGES];
    MPI_Status statuses[MAX_MESSAGES];
    int count, send_count, receive_count;
} Exchange;

static int fits(const Message *message, int source, int tag)
{
    return message->destination == rank && (source == MPI_ANY_SOURCE || source == message->source)
        && (tag == MPI_ANY_TAG || tag == message->tag);
}

static void send_one(Exchange *exchange, const Message *message)
{
    void *data = laid_out(message->sent_as, message->size, message->content, message->size);
    Shape shape = shape_of(message->sent_as, message->size);
    MPI_Request *request = &exchange->send_requests[exchange->send_count];
    exchange->sent[exchange->send_count++] = data;
    *request = MPI_REQUEST_NULL;
#define SEND data, shape.count, shape.type, message->destination, message->tag, WORLD
    /* Blocking modes need the receives to come first, and ready ones need to know it. */
    const int modes[ORDERS] = {5, 7, 9};
    switch (whim(modes[exchange->order])) {
    case 0: MPI_Isend(SEND, request); break;
    case 1: MPI_Issend(SEND, request); break;
    case 2: MPI_Ibsend(SEND, request); break;
    case 3: MPI_Bsend(SEND); break;
    case 4: MPI_Send_init(SEND, request), MPI_Start(request); break;
    case 5: MPI_Send(SEND); break;
    case 6: MPI_Ssend(SEND); break;
    case 7: MPI_Rsend(SEND); break;
    case 8: MPI_Irsend(SEND, request); break;
    }
#undef SEND
    shape_free(shape);
}

static void receive_one(Exchange *exchange, const Message *message)
{
    int index = exchange->receive_count++, capacity = 0;
    int source = message->wildcards & ANY_SOURCE ? MPI_ANY_SOURCE : message->source;
    int tag = message->wildcards & ANY_TAG ? MPI_ANY_TAG : message->tag;
    for (Message *other = exchange->messages; other < exchange->messages + exchange->count; other++)
        if (fits(other, source, tag) && other->size > capacity)
            capacity = other->size;
    Layout layout = message->received_as;
    unsigned char *buffer = blank(span(layout, capacity));
    exchange->receives[index] = (Receive){source, tag, capacity, layout, buffer};

    Shape shape = shape_of(layout, capacity);
    MPI_Request *request = &exchange->receive_requests[index];
    MPI_Message probed;
    *request = MPI_REQUEST_NULL;
#define RECEIVE buffer, shape.count, shape.type, source, tag, WORLD
    switch (whim(exchange->order == SENDS_FIRST ? 5 : 2)) {
    case 0: MPI_Irecv(RECEIVE, request); break;
    case 1: MPI_Recv_init(RECEIVE, request), MPI_Start(request); break;
    case 2: MPI_Recv(RECEIVE, &exchange->statuses[index]); break;
    case 3: MPI_Probe(source, tag, WORLD, MPI_STATUS_IGNORE), MPI_Irecv(RECEIVE, request); break;
    case 4:
        MPI_Mprobe(source, tag, WORLD, &probed, MPI_STATUS_IGNORE);
        MPI_Imrecv(buffer, shape.count, shape.type, &probed, request);
    }
#undef RECEIVE
    shape_free(shape);
}

static void send_all(Exchange *exchange)
{
    for (int at = 0; at < exchange->count; at++)
        if (exchange->messages[at].source == rank) {
            send_one(exchange, &exchange->messages[at]);
            dawdle();
        }
}

/* Wildcards come last, so that they cannot take what another receive needs. */
static void receive_all(Exchange *exchange)
{
    int first = whim(exchange->count);
    for (int wild = 0; wild < 2; wild++)
        for (int at = 0; at < exchange->count; at++) {
            const Message *message = &exchange->messages[(first + at) % exchange->count];
            if (message->destination == rank && (message->wildcards != 0) == wild) {
                receive_one(exchange, message);
                dawdle();
            }
        }
}

static void complete(MPI_Request *requests, int count, MPI_Status *statuses)
{
    for (;;) {
        int index;
        MPI_Status status;
        MPI_Waitany(count, requests, &index, &status);
        if (index == MPI_UNDEFINED)
            return;
        if (statuses)
            statuses[index] = status;
        if (requests[index] != MPI_REQUEST_NULL)
            MPI_Request_free(&requests[index]);
    }
}

/* Messages do not overtake: each receive got the first that was left of its sender's. */
static void check_receives(Exchange *exchange)
{
    for (int at = 0; at < exchange->receive_count; at++) {
        const Receive *receive = &exchange->receives[at];
        const MPI_Status *status = &exchange->statuses[at];
        Message *message = exchange->messages, *end = message + exchange->count;
        while (message < end && (message->claimed || !fits(message, status->MPI_SOURCE, receive->tag)))
            message++;
        CHECK(message < end && fits(message, receive->source, receive->tag));
        message->claimed = 1;
        expect_status(status, message->source, message->tag, message->size);
        expect_laid_out(receive->buffer, receive->layout, receive->capacity, message->content,
                        message->size);
    }
}

static void exchange_messages(void)
{
    Exchange exchange = {.count = 1 + plan(MAX_MESSAGES)};
    exchange.order = plan(ORDERS);
    int wildcards = plan(4), max_power = ONE_OF(8, 14, 16, MAX_POWER), room = 0;
    for (Message *message = exchange.messages; message < exchange.messages + exchange.count; message++) {
        message->source = plan(ranks);
        message->destination = plan(ranks);
        message->tag = plan(TAGS);
        message->size = plan_size(max_power);
        message->wildcards = plan(2) ? wildcards : 0;
        message->content = plan_content();
        message->sent_as = plan_layout();
        message->received_as = plan_layout();
        room += message->size + MPI_BSEND_OVERHEAD;
    }
    void *attached = malloc(room);
    MPI_Buffer_attach(attached, room);

    if (exchange.order != SENDS_FIRST)
        receive_all(&exchange);
    if (exchange.order == ALL_RECEIVES_FIRST)
        MPI_Barrier(WORLD);
    send_all(&exchange);
    if (exchange.order == SENDS_FIRST)
        receive_all(&exchange);

    /* A completed send's buffer is the program's again, even if its data must be sent anew. */
    complete(exchange.send_requests, exchange.send_count, NULL);
    for (int at = 0, sent = 0; at < exchange.count; at++) {
        const Message *message = &exchange.messages[at];
        if (message->source == rank) {
            explicit_bzero(exchange.sent[sent], span(message->sent_as, message->size));
            free(exchange.sent[sent++]);
        }
    }
    complete(exchange.receive_requests, exchange.receive_count, exchange.statuses);
    check_receives(&exchange);
    MPI_Buffer_detach(&attached, &room);
    free(attached);
    /* Keeps the next round's messages from this one's wildcards. */
    if (wildcards & ANY_SOURCE)
        MPI_Barrier(WORLD);
}
