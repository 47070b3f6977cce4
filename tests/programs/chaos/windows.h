/* An epoch of random accesses to a new window, of any kind and with any synchronisation. */

enum { MAX_ACCESSES = 10 };
enum Flavour { ALLOCATED, CREATED, DYNAMIC, FLAVOURS };
enum Epoch { FENCED, POSTED, ALL_LOCKED, EACH_LOCKED, EPOCHS };
enum Verb { PUT, GET, ACCUMULATE, FETCH_AND_ADD, VERBS };

/* Each has a part of the window to itself. All ranks take part in an ACCUMULATE. */
typedef struct {
    enum Verb verb;
    int origin, target, size, place;
    Layout layout;
    const void *content;
    unsigned char *fetched;
} Access;

static void issue(Access *access, MPI_Aint base, MPI_Win window)
{
    int target = access->target, size = access->size, words = size / sizeof(uint32_t);
    MPI_Aint place = base + access->place;
    MPI_Datatype word = MPI_UINT32_T;
    Shape shape = shape_of(access->layout, size);
    if (access->verb == GET || access->verb == FETCH_AND_ADD)
        access->fetched = blank(size);
    switch (access->verb) {
    case PUT:
        MPI_Put(access->content, size, MPI_BYTE, target, place, shape.count, shape.type, window);
        break;
    case GET:
        MPI_Get(access->fetched, size, MPI_BYTE, target, place, shape.count, shape.type, window);
        break;
    case ACCUMULATE:
        MPI_Accumulate(access->content, words, word, target, place, words, word, MPI_SUM, window);
        break;
    default:
        MPI_Get_accumulate(access->content, words, word, access->fetched, words, word, target, place,
                           words, word, MPI_SUM, window);
    }
    shape_free(shape);
}

/* Checks what the access fetched, and applies it to `model` if this rank is its target. */
static void model_access(const Access *access, const unsigned char *initial, unsigned char *model)
{
    Layout layout = access->layout;
    int is_mine = access->target == rank, size = access->size;
    for (int at = 0; at < size; at += layout.block) {
        int length = size - at < layout.block ? size - at : layout.block;
        size_t place = access->place + span(layout, at);
        if (access->fetched)
            SAME(access->fetched + at, initial + place, length);
        if (is_mine && access->verb == PUT)
            memcpy(model + place, (const char *)access->content + at, length);
    }
    CHECK(!access->fetched || access->fetched[size] == UNTOUCHED);
    free(access->fetched);
    int additions = access->verb == ACCUMULATE ? ranks : access->verb == FETCH_AND_ADD;
    while (is_mine && additions--)
        add(model + access->place, access->content, size / sizeof(uint32_t));
}

static void run_epoch(Access *accesses, int count, const MPI_Aint *bases, MPI_Win window)
{
    enum Epoch epoch = plan(EPOCHS);
    MPI_Group all;
    MPI_Win_get_group(window, &all);
    if (epoch == FENCED)
        MPI_Win_fence(0, window);
    if (epoch == POSTED)
        MPI_Win_post(all, 0, window), MPI_Win_start(all, 0, window);
    if (epoch == ALL_LOCKED)
        MPI_Win_lock_all(0, window);
    for (Access *access = accesses; access < accesses + count; access++) {
        if (access->origin != rank && access->verb != ACCUMULATE)
            continue;
        if (epoch == EACH_LOCKED)
            MPI_Win_lock(whim(2) ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, access->target, 0, window);
        issue(access, bases[access->target], window);
        dawdle();
        if (epoch == EACH_LOCKED)
            MPI_Win_unlock(access->target, window);
        if (epoch == ALL_LOCKED && whim(2))
            MPI_Win_flush(access->target, window);
    }
    if (epoch == FENCED)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    if (epoch == POSTED)
        MPI_Win_complete(window), MPI_Win_wait(window);
    if (epoch == ALL_LOCKED)
        MPI_Win_unlock_all(window);
    if (epoch == ALL_LOCKED || epoch == EACH_LOCKED)
        MPI_Barrier(WORLD);
    MPI_Group_free(&all);
}

/* Returns how many there are, and adds to `sizes` what each rank's window must hold. */
static int plan_accesses(Access *accesses, int *sizes)
{
    int count = 0;
    for (int left = 1 + plan(MAX_ACCESSES); left > 0; left--) {
        Access access = {.verb = plan(VERBS), .layout = {MAX_SIZE, 0}};
        access.origin = plan(ranks);
        access.target = plan(ranks);
        access.content = plan_content();
        access.place = sizes[access.target];
        if (access.verb == PUT || access.verb == GET) {
            access.size = plan_size(MAX_POWER - 2);
            access.layout = plan_layout();
        } else {
            access.size = plan_size(MAX_POWER - 4) & -sizeof(uint32_t);
        }
        size_t end = (access.place + span(access.layout, access.size) + 8) & -8;
        if (end <= MAX_SIZE) {
            sizes[access.target] = end;
            accesses[count++] = access;
        }
    }
    return count;
}

static void access_window(void)
{
    Access accesses[MAX_ACCESSES];
    int sizes[MAX_RANKS] = {0}, count = plan_accesses(accesses, sizes), size = sizes[rank];
    const void *initial[MAX_RANKS];
    for (int owner = 0; owner < ranks; owner++)
        initial[owner] = plan_content();

    enum Flavour flavour = plan(FLAVOURS);
    void *own = blank(size), *memory = own;
    MPI_Aint base = 0, bases[MAX_RANKS];
    MPI_Win window;
    if (flavour == ALLOCATED)
        MPI_Win_allocate(size, 1, MPI_INFO_NULL, WORLD, &memory, &window);
    if (flavour == CREATED)
        MPI_Win_create(memory, size, 1, MPI_INFO_NULL, WORLD, &window);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
        MPI_Win_attach(window, memory, size);
        MPI_Get_address(memory, &base);
    }
    memcpy(memory, initial[rank], size);
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);

    run_epoch(accesses, count, bases, window);

    unsigned char *model = copy_of(initial[rank], size);
    for (Access *access = accesses; access < accesses + count; access++)
        model_access(access, initial[access->target], model);
    SAME(memory, model, size);
    if (flavour == DYNAMIC)
        MPI_Win_detach(window, memory);
    MPI_Win_free(&window);
    free(model);
    free(own);
}
