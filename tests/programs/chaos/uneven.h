/* One rank receives in turn from a fast sender and from slow ones. That needs no buffering, so under
 * a small budget its heap must not follow the fast sender. */

enum { PIECE = 4000, PIECES_A_TURN = 8, MOST_GROWTH = 4 << 20 };

static int has_small_budget;

static long heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void receive_in_turns(void)
{
    int receiver = plan(ranks), fast = (receiver + 1) % ranks, turns = has_small_budget ? 250 : 8;
    const char *content = plan_content();
    char room[PIECE];
    MPI_Barrier(WORLD);
    long before = heap_in_use();
    for (int turn = 0; turn < turns; turn++)
        for (int sender = 0; sender < ranks; sender++) {
            int pieces = sender == receiver ? 0 : sender == fast ? PIECES_A_TURN : 1;
            for (int piece = 0; piece < pieces; piece++) {
                const char *data = content + turn * PIECES_A_TURN + piece;
                if (rank == sender && rank != fast && turn % 16 == 0)
                    dawdle();
                if (rank == sender)
                    MPI_Send(data, PIECE, MPI_BYTE, receiver, TAGS, WORLD);
                if (rank == receiver) {
                    MPI_Recv(room, PIECE, MPI_BYTE, sender, TAGS, WORLD, MPI_STATUS_IGNORE);
                    SAME(room, data, PIECE);
                }
            }
            if (rank == receiver && turn % 16 == 0)
                CHECK(heap_in_use() < before + MOST_GROWTH);
        }
    MPI_Barrier(WORLD);
}
