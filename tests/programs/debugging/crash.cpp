// Throws what nobody catches.
#include <mpi.h>
#include <vector>

namespace mesh {
struct Grid {
    std::vector<int> cells;
    int last(int offset) { return cells.at(offset); } // last
};
} // namespace mesh

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    return mesh::Grid().last(argc); // main
}
