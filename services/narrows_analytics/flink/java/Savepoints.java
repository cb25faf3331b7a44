package narrows.flink;

import java.io.DataInputStream;
import java.io.IOException;
import org.apache.flink.core.fs.FileStatus;
import org.apache.flink.core.fs.Path;
import org.apache.flink.runtime.checkpoint.Checkpoints;

/**
 * A pipeline's checkpoints and savepoints, in a folder that the cluster reaches and a site need
 * not.
 */
final class Savepoints {
  private record Found(long id, Path place, Path top) {}

  private Savepoints() {}

  /** The one with the highest id, or null. What other jobs have left beside it is deleted. */
  static String latest(Path folder) throws IOException {
    Found best = null;
    for (FileStatus top : within(folder)) best = search(top.getPath(), top.getPath(), best);
    for (FileStatus top : within(folder)) {
      if (best != null && !top.getPath().equals(best.top)) delete(top.getPath());
    }
    return best == null ? null : best.place.toString();
  }

  static void delete(Path folder) throws IOException {
    folder.getFileSystem().delete(folder, true);
  }

  private static Found search(Path place, Path top, Found best) throws IOException {
    for (FileStatus one : within(place)) {
      String name = one.getPath().getName();
      if (name.startsWith("chk-")) best = search(one.getPath(), top, best);
      if (!name.equals("_metadata")) continue;
      try (var in = new DataInputStream(place.getFileSystem().open(one.getPath()))) {
        var loader = Savepoints.class.getClassLoader();
        long id =
            Checkpoints.loadCheckpointMetadata(in, loader, place.toString()).getCheckpointId();
        if (best == null || id > best.id) best = new Found(id, place, top);
      }
    }
    return best;
  }

  private static FileStatus[] within(Path folder) throws IOException {
    var files = folder.getFileSystem();
    return files.exists(folder) ? files.listStatus(folder) : new FileStatus[0];
  }
}
